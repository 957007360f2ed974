from helpers import QUICK
from transformers import TrainerCallback
from transformers.integrations import integration_utils


def test_the_test_metrics_reach_the_tracker_before_it_closes(cli, table, tmp_path, monkeypatch):
    events = []

    class Tracker(TrainerCallback):
        def on_log(self, *_, logs, **__):
            events.append(logs)

        def on_train_end(self, *_, **__):
            events.append("closed")

    monkeypatch.setitem(integration_utils.INTEGRATION_TO_CALLBACK, "tensorboard", Tracker)
    monkeypatch.setattr(integration_utils, "is_tensorboard_available", lambda: True)
    result = cli("train", *QUICK, "--dataset", table, "--report_to", "tensorboard", "--output_dir", tmp_path / "run")
    assert f"auc {events[-2]['test_auc']:.4f}" in result.out and events.index("closed") == len(events) - 1
