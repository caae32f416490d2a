import io

import pytest
import torch

from data_pipeline.errors import UserError
from data_pipeline.training import get_scheduler

RESTARTS = {"scheduler_type": "cosine_restarts", "cycle_length": 25, "restart_warmup_steps": 5}


def scheduler(**settings):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2.0)
    return get_scheduler(optimizer, **{"num_training_steps": 100, "warmup_steps": 10} | settings)


def factors(schedule, steps):
    found = []
    for _ in range(steps):
        found.append(schedule.optimizer.param_groups[0]["lr"] / 2)
        schedule.optimizer.step()
        schedule.step()
    return found


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"scheduler_type": "linear"}, {0: 0, 5: 0.5, 10: 1, 25: 0.8333333333, 99: 0.01111111111, 100: 0, 110: 0}),
        ({}, {0: 0, 5: 0.5, 10: 1, 25: 0.9397114317, 55: 0.55, 99: 0.1002741278, 100: 1e-7, 102: 0.2}),
        ({"cycle_length": 50}, {1: 0.1, 10: 1, 30: 0.55, 49: 0.1013871998, 50: 1e-7, 51: 1e-7, 52: 0.2, 60: 1}),
        (RESTARTS, {5: 0.5, 10: 1, 24: 0.9473264168, 25: 0, 27: 0.3357017697, 30: 0.8947199994, 77: 0.06411542732}),
        (
            RESTARTS | {"adjust_step": 5},
            {9: 0.9, 10: 0.9931634889, 19: 0.9473264168, 20: 0, 22: 0.3357017697, 95: 0, 99: 0.1017106565},
        ),
        ({"warmup_steps": 0, "min_lr_ratio": 0}, {0: 1, 50: 0.5}),
    ],
)
def test_galores_values(settings, expected):
    found = factors(scheduler(**settings), 111)
    assert {step: found[step] for step in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("settings", [RESTARTS, {"scheduler_type": "linear"}])
def test_resumes_from_a_checkpoint(settings):
    first, second, file = scheduler(**settings), scheduler(**settings), io.BytesIO()
    factors(first, 27)
    torch.save([first.optimizer.state_dict(), first.state_dict()], file)
    file.seek(0)
    for part, state in zip((second.optimizer, second), torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    assert factors(second, 30) == factors(first, 30)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cycle_length": 30}, "must divide"),
        ({"adjust_step": 1}, "cosine_restarts only"),
        ({"scheduler_type": "cosine_restarts"}, "needs cycle_length"),
        (RESTARTS | {"adjust_step": 15}, "during the warm-up"),
        ({"min_lr_ratio": 2}, "min_lr_ratio=2"),
        ({"scheduler_type": "step"}, "'linear', 'cosine' or 'cosine_restarts'"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(UserError, match=cause):
        scheduler(**settings)
