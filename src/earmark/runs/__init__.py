"""What stages leave in the output folder for each other, and whether it is still current."""
