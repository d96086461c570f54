"""One module a script: what to load, run and save. Stages never import each other."""
