# Tests GRAB's design goal, robustness to low resolution. All methods share the crop, regions and
# head. All but the first, which is for reference, have the same four scales and threshold.
title: Accuracy against the resolution of each pair's second image
data: {annotations: false}
shrink: [1, 2, 4, 8]
methods:
  - name: LBP
    <<: &face
      alignment: {size: [132, 88], eyes: [[21.5, 50], [65.5, 50]], by: landmarks}
      mirror: true
      metric: {dimensions: 250}
    features:
      <<: &cells {grid: [9, 6], patterns: uniform, norm: sqrt}
      scales: [1]
      blur: 1
      bit_order: lbp
  - name: Multi-scale LBP
    <<: *face
    features: {<<: &pyramid {<<: *cells, scales: [3, 5, 9, 13], threshold: 0.008}, blur: 1, bit_order: lbp}
  - {name: MB-LBP, <<: *face, features: {<<: *pyramid, blur: block, bit_order: lbp}}
  - {name: GRAB, <<: *face, features: &grab {<<: *pyramid, blur: 3}}
  - {name: Learned scales, <<: *face, features: *grab, learn: {epochs: 4}}
differences: [[GRAB, Multi-scale LBP], [GRAB, MB-LBP], [Learned scales, GRAB]]
