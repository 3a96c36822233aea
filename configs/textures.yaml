# Needs a subdirectory for each class: grabtorch compare textures --data DIR
# Images are used whole, at their own sizes. Each classifier tunes itself on each training half.
title: Texture classification, with half of each class for training
data: {textures: {}}
identification: {enrolled: 0.5}
methods:
  # These three share their scales, bins and classifier. GRAB adds the blur, and then the weights.
  - name: Uniform LBP, SVM
    alignment: &grey {by: none}
    features:
      {scales: &scales [3, 5, 7, 11, 17], blur: 1, grid: [1, 1], neighbourhood: circle,
       patterns: rotation-invariant-uniform, norm: sqrt}
    match: rbf_svm
  - name: GRAB, SVM
    alignment: *grey
    features: &grab
      {scales: *scales, blur: 3, grid: [1, 1], neighbourhood: circle,
       patterns: rotation-invariant-uniform, norm: sqrt}
    match: rbf_svm
  - name: GRAB, learned scale weights, SVM
    alignment: *grey
    features: *grab
    match: rbf_svm
    learn_weights: true
  # These two also use brightness and colour, and learn a weight for each statistic at each scale.
  - name: Texture descriptor, rotation-invariant
    alignment: &colour {by: none, colour: true}
    descriptor: {name: texture}
    match: kernel_ridge
    learn_weights: true
  - name: Texture descriptor, oriented
    alignment: *colour
    descriptor: {name: texture, oriented: true}
    match: kernel_ridge
    learn_weights: true
differences:
  - ["GRAB, SVM", "Uniform LBP, SVM"]
  - ["GRAB, learned scale weights, SVM", "GRAB, SVM"]
  - ["Texture descriptor, rotation-invariant", "Uniform LBP, SVM"]
  - ["Texture descriptor, oriented", "Texture descriptor, rotation-invariant"]
