# Yale B's lighting subsets, on its cropped images: grabtorch compare yale-b --data CroppedYale
# A name such as yaleB01_P00A+035E-20 has the light's azimuth A and elevation E. Subsets 1 to 4 end
# at 12, 25, 52 and 77 degrees from the camera axis. No setting was selected on these images.
title: Identification under changing light, with Yale B's subset 1 as the gallery
identification:
  gallery:
    ["*A+000E+00.*", "*A+005E+10.*", "*A+005E-10.*", "*A+010E+00.*", "*A-005E+10.*", "*A-005E-10.*",
     "*A-010E+00.*"]
  probes:
    subset 2:
      ["*A+000E+20.*", "*A+000E-20.*", "*A+010E-20.*", "*A+015E+20.*", "*A+020E+10.*",
       "*A+020E-10.*", "*A+025E+00.*", "*A-010E-20.*", "*A-015E+20.*", "*A-020E+10.*",
       "*A-020E-10.*", "*A-025E+00.*"]
    subset 3:
      ["*A+000E+45.*", "*A+000E-35.*", "*A+020E-40.*", "*A+035E+15.*", "*A+035E+40.*",
       "*A+035E-20.*", "*A+050E+00.*", "*A-020E-40.*", "*A-035E+15.*", "*A-035E+40.*",
       "*A-035E-20.*", "*A-050E+00.*"]
    subset 4:
      ["*A+035E+65.*", "*A+050E-40.*", "*A+060E+20.*", "*A+060E-20.*", "*A+070E+00.*",
       "*A+070E+45.*", "*A+070E-35.*", "*A-035E+65.*", "*A-050E-40.*", "*A-060E+20.*",
       "*A-060E-20.*", "*A-070E+00.*", "*A-070E+45.*", "*A-070E-35.*"]
    subset 5:
      ["*A+000E+90.*", "*A+085E+20.*", "*A+085E-20.*", "*A+095E+00.*", "*A+110E+15.*",
       "*A+110E+40.*", "*A+110E+65.*", "*A+110E-20.*", "*A+120E+00.*", "*A+130E+20.*",
       "*A-085E+20.*", "*A-085E-20.*", "*A-095E+00.*", "*A-110E+15.*", "*A-110E+40.*",
       "*A-110E+65.*", "*A-110E-20.*", "*A-120E+00.*", "*A-130E+20.*"]
methods:
  - {name: OpenCV LBPH, alignment: &whole {by: none}, match: opencv_lbph}
  # These three differ only in the operator.
  - {name: LBP, alignment: *whole, features: {scales: [1], blur: 1, bit_order: lbp, norm: sqrt}}
  - {name: GRAB-3, alignment: *whole, features: {scales: [3], norm: sqrt}}
  - {name: GRAB-9, alignment: *whole, features: {scales: [9], norm: sqrt}}
differences: [[GRAB-3, LBP], [GRAB-9, LBP]]
