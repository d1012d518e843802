import logging
import re
from types import SimpleNamespace

import pytest

from uav_detr.engine.compilation import should_compile
from uav_detr.engine.optim.lr_scheduler import Schedule
from uav_detr.engine.time_budget import TimeBudget


def set_clock(monkeypatch, read):
    """Patch our modules only: a frozen clock would make every timeout in the process endless."""
    for module in ("engine.time_budget", "engine.loop", "engine.hooks.logger", "utils.progress", "api.train"):
        monkeypatch.setattr(f"uav_detr.{module}.time", SimpleNamespace(monotonic=read))


def test_warm_up_is_2000_steps_or_a_twentieth_of_the_run():
    assert Schedule().compute_factor(500, 500 / 1_000_000) == 0.25
    assert Schedule().compute_factor(25, 25 / 1000) == 0.5
    assert Schedule().compute_factor(50, 50 / 1000) == Schedule().compute_factor(1000, 1) == 1


def test_shapes():
    assert [Schedule("cosine", 0.1).compute_factor(9999, p) for p in (0.5, 1)] == pytest.approx([0.55, 0.1])
    assert [Schedule("linear", hold=0.5).compute_factor(9999, p) for p in (0.4, 0.75, 1)] == [1, 0.5, 0]
    assert [Schedule("step", milestones=(0.6, 0.9)).compute_factor(9999, p) for p in (0.5, 0.7, 1)] == pytest.approx(
        [1, 0.1, 0.01]
    )


@pytest.mark.parametrize(("first_step", "validation"), [(1, 5), (200, 5), (1, 25)])
def test_a_budget_holds_start_up_compilation_and_validation(first_step, validation, monkeypatch):
    now = [30.0]
    set_clock(monkeypatch, lambda: now[0])
    limit, seen = TimeBudget(10, start_time=0, validation_steps=40), []
    while limit.progress < 1:
        seconds = 1 if seen else first_step
        now[0] += seconds
        limit.after_step(seconds)
        seen.append(limit.progress)
        if len(seen) % 50 == 0 and limit.can_validate():
            now[0] += validation
            limit.after_validation(validation)
    assert 570 < now[0] + validation <= 600
    assert seen == sorted(seen) and seen[-2] > 0.98


def test_minutes_end_a_run_whose_rate_has_fallen(run, tmp_path, monkeypatch):
    now, rates = [0.0], []
    set_clock(monkeypatch, lambda: now[0] + 1)

    def take_five_seconds(runner):
        now[0] += 5
        rates.append(runner.optim_wrapper.optimizer.param_groups[0]["lr"])

    result = run(tmp_path, hooks={"after_train_iter": take_five_seconds}, epochs=1000, minutes=3)
    assert 30 <= result["steps"] <= 35 and rates[-1] < 0.25 * max(rates)
    assert (tmp_path / "best.pth").exists()


def test_short_runs_are_not_compiled():
    assert should_compile(100_000, None) and not should_compile(500, None) and not should_compile(100_000, 2)


@pytest.mark.parametrize(("pixel_fraction", "reserved"), [(1.0, 1.1 * 75 + 4), (0.25, 1.1 * 150 + 4)])
def test_steps_on_small_mosaics_reserve_more_time_for_validating_whole_frames(pixel_fraction, reserved, monkeypatch):
    now = [0.0]
    set_clock(monkeypatch, lambda: now[0])
    budget = TimeBudget(10, start_time=0, validation_steps=100)
    while budget.progress < 1:
        now[0] += 1
        budget.after_step(1.0, pixel_fraction)
    assert budget.remaining == pytest.approx(reserved, abs=1.5)


def test_the_time_left_is_the_budgets_even_if_the_first_steps_are_slow(run, tmp_path, monkeypatch, caplog):
    now = [1.0]
    set_clock(monkeypatch, lambda: now[0])
    expected = []

    def advance_clock(runner):
        now[0] += 60 if runner.iter < 3 else 20
        expected.append(601 - now[0])

    with caplog.at_level(logging.INFO, "uav_detr"):
        run(tmp_path, {"before_train_iter": advance_clock}, epochs=1000, minutes=10)
    logged = [60 * int(m) + int(s) for m, s in re.findall(r"Training: .* 0:(\d\d):(\d\d) left", caplog.text)]
    assert len(logged) == len(expected) > 10
    assert all(0 <= seconds - estimate <= 60 for seconds, estimate in zip(expected, logged, strict=True))
