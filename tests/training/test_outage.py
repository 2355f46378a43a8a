import pytest
import torch

from rlmf.support.errors import RLMFError
from tests.servers import Reply, nli_by_containment, serve
from tests.training.toy import error_of_two_processes, trainer_for


def down_after(requests, fault):
    left = [requests]

    def respond(request):
        left[0] -= request.body is not None
        return nli_by_containment(request) if left[0] >= 0 else fault

    return respond


@pytest.mark.parametrize("fault", [Reply({}, 503), Reply({"code": "insufficient_quota"}, 429)])
def test_training_saves_when_the_judge_fails_and_resumes_to_the_same_weights(tiny_model, judge_url, tmp_path, fault):
    def trainer(url, folder):
        judge = {"urls": url, "outage_seconds": 0.3, "cache_megabytes": 0, "grading": "match"}
        return trainer_for(tiny_model, judge, tmp_path / folder, max_steps=6, learning_rate=1e-3, seed=3)

    def weights(url, folder, **options):
        torch.manual_seed(0)
        trained = trainer(url, folder)
        trained.train(**options)
        return {name: weight for name, weight in trained.model.named_parameters() if weight.requires_grad}

    with serve(down_after(2, fault)) as server, pytest.raises(RLMFError, match=r"saved in .*checkpoint-\d\. To resume"):
        weights(server.url, "stopped")
    torch.testing.assert_close(weights(judge_url, "stopped", resume_from_checkpoint=True), weights(judge_url, "whole"))


def test_two_processes_stop_and_save_together(tiny_model, tmp_path):
    with serve(down_after(2, Reply({}, 401))) as server:
        assert "To resume" in error_of_two_processes(tiny_model, server.url, tmp_path, 20)
    [checkpoint] = tmp_path.glob("checkpoint-*")
    assert {"optimizer.pt", "rng_state_0.pth", "rng_state_1.pth"} <= {file.name for file in checkpoint.iterdir()}
