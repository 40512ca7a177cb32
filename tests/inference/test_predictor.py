import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image

import spikewise as sw
from spikewise.data.inputs import Input
from spikewise.data.prepare import ScanSettings
from spikewise.data.preprocessing import Preprocessing
from spikewise.inference import predictor as module
from spikewise.inference.calibration import Calibration
from spikewise.inference.model_file import save_model
from spikewise.inference.predictor import Predictor
from tests.inference.saved_models import finished, stripes, untrained, write_images


def predict_with(model, files):
    return sw.load(model).predict(files)


@pytest.fixture
def images(tmp_path):
    return write_images(tmp_path / "images")


def test_rows_follow_the_inputs_and_hold_the_models_answers(tmp_path, images):
    saved, order = untrained(threshold=0.55), [5, 0, 7, 2, 5, 1, 3, 4, 6]
    save_model(tmp_path / "m", saved)
    table = sw.load(str(tmp_path / "m")).predict([images[index] for index in order])
    assert list(table) == [
        "path",
        "status",
        "message",
        "prediction",
        "p_control",
        "p_é=1",
        "uncertainty",
        "steps",
    ]
    assert table["path"].tolist() == [str(images[index]) for index in order]
    assert table["steps"].nunique() > 1
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in images]))[:, None] / 255
    for index, row in zip(order, table.to_dict("records"), strict=True):
        means = saved.model(pixels[[index]])[:, 0].detach().cumsum(0) / torch.arange(1, 5)[:, None]
        step = next((n for n, mean in enumerate(means, 1) if mean.softmax(0).max() > 0.55), 4)
        assert (row["status"], row["steps"]) == ("ok", step)
        assert row["prediction"] == saved.classes[means[step - 1].argmax()]
        assert row["p_control"] == pytest.approx(means[step - 1].softmax(0)[0].item(), abs=1e-5)


def test_bad_inputs_fail_in_their_own_rows(tmp_path, images):
    predictor = Predictor(untrained())
    (tmp_path / "cut.png").write_bytes(images[0].read_bytes()[:60])
    table = predictor.predict([tmp_path / "cut.png", images[0], tmp_path / "gone.png", images[1]])
    assert table["status"].tolist() == ["failed", "ok", "failed", "ok"]
    assert "cut.png" in table["message"][0] and table.iloc[0, 3:].isna().all()
    pd.testing.assert_frame_equal(table.iloc[[1, 3]].reset_index(drop=True), predictor.predict(images[:2]))
    assert predictor.predict(tmp_path / "gone.png")["status"].tolist() == ["failed"]


def test_a_doubtful_input_is_answered_but_never_ok(monkeypatch):
    first, second = stripes(2).numpy()
    inputs = [Input("a", first, "The fit is poor.", doubtful=True), Input("b", second)]
    monkeypatch.setattr(module, "load_inputs", lambda *arguments: inputs)
    table = Predictor(untrained()).predict([])
    assert table["status"].tolist() == ["uncertain", "ok"]
    assert table["message"][0] == "The fit is poor." and table["prediction"].notna().all()


def test_calibration_changes_the_probabilities_and_the_status_but_no_answer_or_exit(images):
    saved = untrained(threshold=0.55)
    plain = Predictor(saved).predict(images)
    leads = np.log(plain["p_control"] / plain["p_é=1"])
    calibration = Calibration(temperature=3, min_lead=leads.abs().median())
    table = Predictor(replace(saved, calibration=calibration)).predict(images)
    same = ["prediction", "steps", "uncertainty"]
    pd.testing.assert_frame_equal(table[same], plain[same])
    assert table["p_control"].tolist() == pytest.approx((1 / (1 + np.exp(-leads / 3))).tolist())
    is_close = (leads.abs() < calibration.min_lead).tolist()
    assert (
        (table["status"] == "uncertain").tolist()
        == is_close
        == table["message"].str.contains("low evidence").tolist()
    )


def test_an_input_unlike_the_training_data_is_answered_with_the_reason():
    image = stripes(1)[0].numpy()
    table = Predictor(replace(finished(), calibration=Calibration())).answer(
        [Input("a", image), Input("b", 9 * image, "Repaired")]
    )
    assert table["status"].tolist() == ["ok", "uncertain"] and table["prediction"].notna().all()
    assert table["message"][1] == "Repaired; unlike the training data: its values are far lower or higher"


def test_an_overflowing_output_is_a_failure(images):
    saved = untrained(name="sfcn", settings={"width": 2})
    for parameter in saved.model.parameters():
        parameter.data.fill_(1e20)
    assert Predictor(saved).predict(images[:1])["status"].tolist() == ["failed"]


def test_scans_are_prepared_as_the_model_file_says(tmp_path):
    settings = ScanSettings(space="standard", voxel_size=8)
    volumes = torch.zeros(3, 1, *settings.shape)
    volumes[..., 7:17, 7:21, 7:17] = stripes(3, (1, 10, 14, 10))
    saved = untrained(Preprocessing(kind="scans", shape=volumes.shape[1:], scans=settings), examples=volumes)
    for number, volume in enumerate(volumes):
        nib.save(nib.Nifti1Image(volume[0].numpy(), settings.affine), tmp_path / f"{number}.nii.gz")
    table = Predictor(saved).predict(tmp_path, jobs=1)
    expected = sw.infer(saved.model, volumes, sw.Confidence(saved.threshold)).probabilities[:, 0]
    assert table["p_control"].tolist() == pytest.approx(expected.tolist(), abs=1e-5)


def test_two_threads_share_a_predictor(images):
    predictor = Predictor(untrained())
    parts = [images[:5], images[5:]] * 8
    with ThreadPoolExecutor(2) as pool:
        tables = list(pool.map(predictor.predict, parts))
    assert all(table.equals(predictor.predict(part)) for table, part in zip(tables, parts, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_process_predicts_what_its_parent_did(tmp_path, images, method):
    save_model(tmp_path / "m", untrained())
    expected = predict_with(tmp_path / "m", images)
    with multiprocessing.get_context(method).Pool(1) as pool:
        table = pool.apply_async(predict_with, (tmp_path / "m", images)).get(timeout=120)
    pd.testing.assert_frame_equal(table, expected)


@pytest.mark.slow
def test_memory_stays_flat_over_twenty_models_and_a_thousand_predictions(tmp_path):
    preprocessing = Preprocessing(kind="images", shape=(1, 64, 64))
    save_model(tmp_path / "m", untrained(preprocessing, settings={"depth": 2, "width": 128}))
    files, resident = write_images(tmp_path / "images"), []
    for _ in range(20):
        assert len(sw.load(tmp_path / "m").predict(files * 7)) == 56
        gc.collect()
        resident.append(psutil.Process().memory_info().rss)
    assert min(resident[-5:]) - max(resident[:5]) < 10e6
