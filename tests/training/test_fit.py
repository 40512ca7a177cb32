import copy

import numpy as np
import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.models.registry import create_model
from spikewise.training.fit import step_logits
from spikewise.training.recipe import Recipe
from spikewise.training.trainer import Trainer
from tests.training.toys import TINY, ArraySamples, bright_halves, fit_toy, same_run, same_weights


def accuracy(model, samples, labels, indices):
    return np.mean(step_logits(model, samples, indices, 16).mean(0).argmax(1).numpy() == labels[indices])


@pytest.mark.parametrize("loss", ["evidential", "cross-entropy"])
@pytest.mark.parametrize("shape", [(1, 12, 12), (1, 8, 8, 8)])
def test_learns_to_classify_unseen_samples(tmp_path, loss, shape):
    samples, labels = data = bright_halves(shape=shape)
    fitted = fit_toy(tmp_path / "c", data=data, epochs=6, batch_size=8, loss=loss, learning_rate=0.01)
    assert accuracy(fitted.model, samples, labels, np.arange(40, 48)) == 1
    assert fitted.history[-1].validation_accuracy == 1
    assert not fitted.model.training and not fitted.notes


def test_other_samples_and_their_labels_play_no_part(tmp_path):
    samples, labels = bright_halves()
    first = fit_toy(tmp_path / "a", data=(samples, labels), keep_epoch="best")
    permuted = np.concatenate([labels[:40], 1 - labels[40:]])
    assert same_run(first, fit_toy(tmp_path / "b", data=(samples, permuted), keep_epoch="best"))
    assert samples.read == set(range(40))


def test_the_seed_alone_decides_the_run_and_the_callers_generator_is_untouched(tmp_path):
    torch.manual_seed(1)
    before = torch.get_rng_state()
    first = fit_toy(tmp_path / "a", max_shift=1)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(2)
    assert same_run(first, fit_toy(tmp_path / "b", max_shift=1))
    assert not same_weights(first, fit_toy(tmp_path / "c", max_shift=1, seed=1))


def test_a_small_validation_part_leaves_the_weights_alone_and_may_be_empty(tmp_path):
    validated, blind = fit_toy(tmp_path / "a"), fit_toy(tmp_path / "b", validation=0, keep_epoch="best")
    assert same_weights(validated, blind)
    assert (validated.epoch, blind.epoch, blind.threshold) == (3, 3, 0.9)
    assert {epoch.validation_loss for epoch in blind.history} == {None}


def test_the_best_epoch_is_the_one_returned(tmp_path, monkeypatch):
    accuracies, seen = [0.6, 0.9, 0.7, 0.8], []

    def scripted(logits, labels):
        seen.append(logits)
        return 1.0, accuracies[len(seen) - 1]

    monkeypatch.setattr("spikewise.training.fit.validation_scores", scripted)
    fitted = fit_toy(tmp_path / "c", epochs=4, keep_epoch="best")
    returned = step_logits(fitted.model, bright_halves()[0], np.arange(32, 40), 16)
    assert fitted.epoch == 2
    assert [torch.equal(returned, logits) for logits in seen] == [False, True, False, False]


def test_validations_are_spread_over_the_run(tmp_path):
    heard = []
    fitted = fit_toy(tmp_path / "c", train=4, epochs=7, validations=3, on_epoch=heard.append)
    assert [epoch.number for epoch in heard if epoch.validation_loss is not None] == [3, 5, 7]
    assert tuple(heard) == fitted.history


@pytest.mark.parametrize(("train", "batch_size"), [(9, 8), (5, 2), (2, 8)])
def test_a_leftover_sample_trains_where_batch_norm_sees_one_position(tmp_path, train, batch_size):
    samples, _ = data = bright_halves()
    options = {"model": "resnet", "settings": {"width": 4, "depth": 10}, "epochs": 1, "validation": 1}
    fitted = fit_toy(tmp_path / "c", data=data, train=train, batch_size=batch_size, **options)
    assert np.isfinite(fitted.history[0].loss)
    assert samples.read == set(range(train + 1))


def test_one_training_sample_is_refused(tmp_path):
    with pytest.raises(SpikewiseError, match="at least 2 samples"):
        fit_toy(tmp_path / "c", train=1)


def test_after_batches_of_two_eval_mode_scores_the_training_samples_as_train_mode_does(tmp_path):
    samples, labels = data = bright_halves()
    model = fit_toy(tmp_path / "c", data=data, batch_size=2, epochs=4, validation=0).model
    with torch.no_grad():
        trained = copy.deepcopy(model).train()(torch.from_numpy(samples.array[:32])).mean(0).argmax(1)
    scored = step_logits(model, samples, np.arange(32), 16).mean(0).argmax(1)
    assert (scored == trained).float().mean() > 0.9
    assert accuracy(model, samples, labels, np.arange(32)) > 0.9


def test_averaged_weights_are_the_mean_of_each_updates_weights():
    samples, labels = bright_halves()
    model = create_model("vt-snn-xnor", input_shape=(12, 12), in_channels=1, **TINY)
    trainer = Trainer(model, Recipe(batch_size=8, average_epochs=5), samples, labels, 2, np.arange(32), 0)
    visited = []
    trainer.optimizer.register_step_post_hook(lambda *_: visited.append(next(model.parameters()).clone()))
    trainer.train_epoch(1)
    torch.testing.assert_close(next(trainer.finished_model().parameters()), torch.stack(visited).mean(0))
    assert torch.equal(next(model.parameters()), visited[-1])


def test_silent_layers_are_named_in_the_first_epoch(tmp_path, capsys):
    def look(epoch):
        printed.append(capsys.readouterr().err)

    printed = []
    fitted = fit_toy(tmp_path / "c", settings=TINY | {"attention_threshold": 1e6}, on_epoch=look)
    (text,) = fitted.notes
    assert text.startswith("Silent") and "blocks.1.0.branch.1" in text and "stem" not in text
    assert text in printed[0]


class SpoiltLater(ArraySamples):
    spoilt = False

    def batch(self, indices):
        return super().batch(indices) * (np.nan if self.spoilt else 1)


@pytest.mark.parametrize(("model", "settings"), [("vt-snn-xnor", TINY), ("sfcn", {"width": 2})])
def test_a_non_finite_run_stops_and_keeps_the_last_good_checkpoint(tmp_path, model, settings):
    samples, labels = bright_halves()
    samples = SpoiltLater(samples.array)
    options = {"model": model, "settings": settings, "data": (samples, labels)}
    with pytest.raises(SpikewiseError, match=r"epoch 2: .*last good checkpoint.*learning_rate"):
        fit_toy(tmp_path / "a", on_epoch=lambda epoch: setattr(samples, "spoilt", True), **options)
    samples.spoilt = False
    assert same_run(fit_toy(tmp_path / "a", **options), fit_toy(tmp_path / "b", **options))


def test_initial_weights_replace_the_random_ones_and_belong_to_the_run(tmp_path):
    weights = dict(fit_toy(tmp_path / "a", seed=1).model.named_parameters())
    fresh = next(iter(weights))
    initial = {name: tensor.detach() for name, tensor in weights.items() if name != fresh}
    tuned = fit_toy(tmp_path / "b", epochs=1, learning_rate=1e-9, initial=initial).model.state_dict()
    assert [name for name in weights if not torch.allclose(tuned[name], weights[name], atol=1e-6)] == [fresh]
    with pytest.raises(SpikewiseError, match="other data or settings"):
        fit_toy(tmp_path / "b", epochs=1, learning_rate=1e-9)
