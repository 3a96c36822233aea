# Every default is the thesis's: its 130×150 crop, 8×8 grid, 3×3 blur, and grid of C and γ.
title: "Rudd (2014), Tables 4.1 to 4.3: GRAB scales with an RBF SVM"
methods:
  # Table 4.1
  - {name: GRAB-3, features: {scales: [3]}, published: {mean: 0.735, sem: 0.006}}
  - {name: GRAB-5, features: {scales: [5]}, published: {mean: 0.739, sem: 0.006}}
  - {name: GRAB-7, features: {scales: [7]}, published: {mean: 0.751, sem: 0.005}}
  - {name: GRAB-9, features: {scales: [9]}, published: {mean: 0.755, sem: 0.005}}
  - {name: GRAB-11, features: {scales: [11]}, published: {mean: 0.752, sem: 0.005}}
  - {name: GRAB-13, features: {scales: [13]}, published: {mean: 0.754, sem: 0.004}}
  - {name: GRAB-15, features: {scales: [15]}, published: {mean: 0.751, sem: 0.003}}
  # Table 4.2: varying the vertical scale
  - {name: GRAB-9-5, features: {scales: [[9, 5]]}, published: {mean: 0.737, sem: 0.006}}
  - {name: GRAB-9-7, features: {scales: [[9, 7]]}, published: {mean: 0.735, sem: 0.006}}
  - {name: GRAB-9-9, features: {scales: [[9, 9]]}, published: {mean: 0.755, sem: 0.005}}
  - {name: GRAB-9-11, features: {scales: [[9, 11]]}, published: {mean: 0.751, sem: 0.005}}
  - {name: GRAB-9-13, features: {scales: [[9, 13]]}, published: {mean: 0.7572, sem: 0.0037}}
  # Table 4.3: varying the horizontal scale
  - {name: GRAB-5-9, features: {scales: [[5, 9]]}, published: {mean: 0.752, sem: 0.005}}
  - {name: GRAB-7-9, features: {scales: [[7, 9]]}, published: {mean: 0.7573, sem: 0.0044}}
  - {name: GRAB-11-9, features: {scales: [[11, 9]]}, published: {mean: 0.75, sem: 0.006}}
  - {name: GRAB-13-9, features: {scales: [[13, 9]]}, published: {mean: 0.746, sem: 0.005}}
differences:
  - [GRAB-7-9, GRAB-9]
  - [GRAB-9-13, GRAB-9]
