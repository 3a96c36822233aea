from grabtorch import LANDMARKS
from grabtorch.face.point_schemes import IBUG, MUCT


def test_schemes_match_the_published_indices():
    muct = {7: "chin", 31: "left_pupil", 36: "right_pupil", 48: "mouth_left", 67: "nose_tip"}
    ibug = {8: "chin", 30: "nose_tip", 36: "left_eye_outer", 45: "right_eye_outer", 57: "lower_lip"}
    assert [MUCT[i] for i in muct] == [*muct.values()]
    assert [IBUG[i] for i in ibug] == [*ibug.values()]
    assert sorted(MUCT) == sorted(LANDMARKS)
