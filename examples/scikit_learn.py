"""Nested cross-validation by subject with scikit-learn. The images are synthetic."""

import numpy as np
import sklearn
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_val_score

import spikewise as sw

# Two visits of 40 subjects, with a bright patch in the patients. A list of paths works in the same way.
subjects = np.repeat(np.arange(40), 2)
labels = np.where(subjects % 2, "patient", "control")
images = np.random.default_rng(0).random((80, 16, 16)) / 2
images[labels == "patient", 2:8, 2:8] += 0.3

# Routing hands `groups` to both splitters and to the classifier's own validation split.
with sklearn.config_context(enable_metadata_routing=True):
    search = GridSearchCV(
        sw.SpikingClassifier(epochs=4), {"alpha": [0.0, 0.3]}, cv=StratifiedGroupKFold(2), scoring="roc_auc"
    )
    scores = cross_val_score(
        search, images, labels, cv=StratifiedGroupKFold(2), scoring="roc_auc", params={"groups": subjects}
    )
print(f"AUC on held-out synthetic subjects: {scores.mean():.2f}")
