# From the raw images, with the shipped landmark model. All hyperparameters were selected on View 1.
title: The most accurate GRAB descriptor, under LFW's three protocols
data: {annotations: false}
methods:
  - name: Unsupervised
    subspace: {dimensions: 1000, ridge: 0.3, labels: none, score: cosine}
    mirror: true
    views: &views
      # Cells around landmarks, from fine to coarse.
      - alignment: &around {by: landmarks, size: [176, 142], eyes: [[49.5, 67], [91.5, 67]]}
        features: &grab {scales: [3], blur: 1, threshold: 0.016, patterns: uniform, norm: sqrt}
        patches:
          parts: &corners
            [eye_outer, eye_inner, brow_upper_outer, brow_inner, nose, mouth, nose_tip, lower_lip, jaw_4]
          side: 5
      - alignment: *around
        features: {<<: *grab, scales: [[3, 7], [9, 3]]}
        patches:
          parts: &centres [pupil, brow_outer, brow_inner, nose, mouth, nose_tip, lower_lip, jaw_3, jaw_6]
          side: 7
      - {alignment: *around, features: {<<: *grab, scales: [7]}, patches: {parts: *corners, side: 8}}
      - {alignment: *around, features: {<<: *grab, scales: [11]}, patches: {parts: *centres, side: 12}}
      # The same on second derivatives.
      - &fine
        alignment: *around
        features: &scale5 {<<: *grab, lighting: dxx, scales: [5], threshold: 0.003}
        patches: {parts: *corners, side: 6}
      - {<<: *fine, features: {<<: *scale5, lighting: dyy}}
      - {<<: *fine, features: {<<: *scale5, lighting: laplacian, threshold: 0.004}}
      - &middle
        alignment: *around
        features: &scale9 {<<: *grab, lighting: dxx, scales: [9], threshold: -0.006}
        patches: {parts: *centres, side: 9}
      - {<<: *middle, features: {<<: *scale9, lighting: dyy}}
      - {<<: *middle, features: {<<: *scale9, lighting: laplacian, threshold: -0.008}}
      - &coarse
        alignment: *around
        features: &scale15 {<<: *grab, lighting: dxx, scales: [15], threshold: 0.006}
        patches: {parts: *centres, side: 12}
      - {<<: *coarse, features: {<<: *scale15, lighting: dyy}}
      - {<<: *coarse, features: {<<: *scale15, lighting: laplacian, threshold: 0.008}}
      # Grids on the pose-normalized face.
      - alignment: &frontal {by: pose, size: [132, 88], eyes: [[22.5, 50], [64.5, 50]]}
        features: {<<: *grab, grid: [18, 12], scales: [3, 5, 9], threshold: [-0.012, 0.016, -0.02]}
      - alignment: *frontal
        features: &grid {<<: *grab, lighting: dxx, grid: [12, 8], scales: [5, 9], threshold: [-0.003, 0.006]}
      - {alignment: *frontal, features: {<<: *grid, lighting: dyy}}
      - {alignment: *frontal, features: {<<: *grid, lighting: laplacian, threshold: [-0.004, 0.008]}}
  - name: Image-restricted
    subspace: {dimensions: 1000, ridge: 0.3, labels: pairs}
    mirror: true
    views: *views
  - name: Unrestricted
    subspace: {dimensions: 1000, ridge: 0.1, labels: people}
    mirror: true
    views: *views
differences: [[Image-restricted, Unsupervised], [Unrestricted, Image-restricted]]
