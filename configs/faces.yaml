# The shipped model: best.yaml's method, reduced to fit in 24 MB.
#   grabtorch train faces --compact --hold-out 1 --out checkpoints/faces.safetensors
title: The shipped face model's method
data: {annotations: false}
methods:
  - name: Faces
    mirror: true
    subspace: {dimensions: 650, ridge: 0.2, labels: people}
    views:
      - alignment: &around {by: landmarks, size: [176, 142], eyes: [[49.5, 67], [91.5, 67]], standardize: true}
        features: &grab {scales: [7], blur: 1, threshold: 0.016, patterns: uniform, norm: sqrt}
        patches:
          parts: &corners
            [eye_outer, eye_inner, brow_upper_outer, brow_inner, nose, mouth, nose_tip, lower_lip, jaw_4]
          side: 8
      - alignment: *around
        features: {<<: *grab, lighting: laplacian, scales: [5], threshold: 0.004}
        patches: {parts: *corners, side: 6}
      - alignment: *around
        features: {<<: *grab, lighting: dxx, scales: [9], threshold: -0.006}
        patches:
          parts: [pupil, brow_outer, brow_inner, nose, mouth, nose_tip, lower_lip, jaw_3, jaw_6]
          side: 9
      - alignment: &frontal {by: pose, size: [132, 88], eyes: [[22.5, 50], [64.5, 50]], standardize: true}
        features: &grid {<<: *grab, grid: [12, 8], scales: [3]}
      - {alignment: *frontal, features: {<<: *grid, lighting: dyy, scales: [9], threshold: 0.006}}
      - {alignment: *frontal, features: {<<: *grid, lighting: laplacian, scales: [5], threshold: -0.004}}
