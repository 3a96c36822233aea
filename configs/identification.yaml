# Needs a subdirectory for each identity: grabtorch compare identification --data DIR
title: Identification, with five enrolled images per identity
identification: {enrolled: 5}
methods:
  - {name: OpenCV LBPH, match: opencv_lbph}
  # LBP with the regions, normalization and classifiers of the GRAB rows.
  - {name: "LBP, nearest neighbour", features: &lbp {scales: [1], blur: 1, bit_order: lbp, norm: sqrt}}
  - {name: "LBP, SVM per person", features: *lbp, match: svm}
  - {name: "GRAB-9, nearest neighbour", features: &grab {scales: [9], norm: sqrt}}
  - {name: "GRAB-9, SVM per person", features: *grab, match: svm}
  - {name: "Shipped model, nearest neighbour", model: faces}
  - {name: "Shipped model, SVM per person", model: faces, match: svm}
