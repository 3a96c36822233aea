"""From aligned faces to features."""

import torch

import grabtorch as g
from cases.base import Case, Cases, render_faces


def build_operator_cases(device: torch.device | str) -> Cases:
    crops = render_faces().crops
    grab = g.GRAB([3, 9], patterns="uniform")
    descriptor = g.Descriptor(grab, g.ScaleWeights(2, 64), mirror=True)
    classifier = g.GRABClassifier().fit(crops, range(len(crops)))
    return {
        "Descriptor": Case(descriptor.to(device), (crops,)),
        "GRABClassifier": Case(
            lambda x: torch.from_numpy(classifier.predict(x.cpu().numpy())), (crops,)
        ),
        "GRABTransformer": Case(
            lambda x: torch.from_numpy(g.GRABTransformer().transform(x.cpu().numpy())), (crops,)
        ),
    }
