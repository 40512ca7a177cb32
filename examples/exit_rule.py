"""Your own rule for when a sample stops. The images are synthetic."""

from dataclasses import dataclass

import numpy as np
import torch

import spikewise as sw


@dataclass
class LowEntropy:
    """Stop once the answer's entropy is under `nats`, but never before `min_steps`."""

    nats: float
    min_steps: int = 2

    def __call__(self, logits, step):
        """The running samples' mean logits [B, classes] after `step` steps -> which of them stop [B]."""
        return (torch.distributions.Categorical(logits=logits).entropy() < self.nats) & (
            step >= self.min_steps
        )


# Noise, with a patch in class 1 that is sometimes faint.
random = np.random.default_rng(0)
images, labels = random.random((200, 1, 16, 16), dtype=np.float32) / 2, np.arange(200) % 2
images[..., 2:8, 2:8] += (labels * random.uniform(0.05, 0.5, 200)).reshape(-1, 1, 1, 1)

# Or: model = sw.load("study/model.safetensors").frozen
model = sw.freeze(sw.SpikingClassifier(epochs=8).fit(images[:120], labels[:120]).saved_.model)

results = {}
for name, rule in {"all steps": None, "low entropy": LowEntropy(0.2)}.items():
    results[name] = result = sw.infer(model, torch.from_numpy(images[120:]), exit=rule)
    accuracy = np.mean(result.probabilities.argmax(1).numpy() == labels[120:])
    print(f"{name}: accuracy {accuracy:.0%} in {result.steps.float().mean():.1f} steps")
