import pytest
import torch
from test_training import flat, training

from earmark.engine import replay
from earmark.engine.runtime import Runtime

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_replayed_steps_equal_plain_ones(project, monkeypatch, optimiser):
    project.run("0")
    moves, runtime = [], Runtime(torch.device("cuda"), torch.float32)
    for warm_up in (3, 10**9):
        monkeypatch.setattr(replay, "WARM_UP_CALLS", warm_up)
        run = training(project, runtime, optimiser=optimiser)
        start = flat(run.network)
        run.run(lambda _: None, lambda _: None)
        assert [bool(replayed.inputs) for replayed in run.learner.replays.values()] == [warm_up == 3]
        moves.append(flat(run.network) - start)
    assert torch.cosine_similarity(*moves, dim=0) > 0.98
    assert moves[0].norm().item() == pytest.approx(moves[1].norm().item(), rel=0.02)


def test_code_that_waits_for_the_gpu_is_not_recorded():
    replayed = replay.Replayed(lambda values: (values * values.sum().item(),))
    assert [replayed(torch.full((1,), float(n), device="cuda"))[0].item() for n in range(6)] == [0, 1, 4, 9, 16, 25]
