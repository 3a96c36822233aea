# From the thesis's baseline towards best.yaml. Each method adds one component to the previous one.
title: Ablation, image-restricted, from the raw images
data: {annotations: false}
methods:
  - {name: "The thesis: GRAB-9 and an SVM"}
  - name: Tight crop, four scales, threshold, uniform patterns, root, mirror
    <<: &pyramid
      alignment: &tight {size: [132, 88], eyes: [[22.5, 50], [64.5, 50]]}
      features: &grab
        {scales: [3, 5, 9, 13], grid: [12, 8], blur: 1, threshold: 0.016, patterns: uniform, norm: sqrt}
      mirror: true
  - {name: Whitened cosine, <<: *pyramid, subspace: {dimensions: 700, ridge: 0.2, score: cosine}}
  - {name: Joint Bayesian scores, <<: *pyramid, subspace: &head {dimensions: 700, ridge: 0.2}}
  - {name: Pose normalization, <<: *pyramid, alignment: &frontal {<<: *tight, by: pose}, subspace: *head}
  - name: Cells around landmarks as well
    mirror: true
    subspace: *head
    views:
      - alignment: &around {by: landmarks, size: [176, 142], eyes: [[49.5, 67], [91.5, 67]]}
        features: {<<: *grab, scales: [3]}
        patches:
          parts: &parts
            [eye_outer, eye_inner, brow_upper_outer, brow_inner, nose, mouth, nose_tip, lower_lip, jaw_4]
          side: 5
      - {alignment: *around, features: {<<: *grab, scales: [7]}, patches: {parts: *parts, side: 8}}
      - {alignment: *frontal, features: *grab}
  - name: Second derivatives as well
    mirror: true
    subspace: *head
    views:
      - {alignment: *around, features: {<<: *grab, scales: [3]}, patches: {parts: *parts, side: 5}}
      - &patch {alignment: *around, features: {<<: *grab, scales: [7]}, patches: {parts: *parts, side: 8}}
      - {alignment: *frontal, features: *grab}
      - {<<: *patch, features: &curved {<<: *grab, lighting: dxx, scales: [9], threshold: -0.006}}
      - {<<: *patch, features: {<<: *curved, lighting: dyy}}
      - {<<: *patch, features: {<<: *curved, lighting: laplacian, scales: [5], threshold: 0.004}}
