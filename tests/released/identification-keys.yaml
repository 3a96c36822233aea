# The keys and choices that cannot be in one config with those of all-keys.yaml.
data:
  rendered:
    {people: 8, photos_each: 3, yaw: 5, pitch: 5, roll: 5, light: 5, blur: 0.5, noise: 0.01,
     expression: 0.5, seed: 1}
identification: {enrolled: 2}
methods:
  - {name: nearest, match: nearest}
  - {name: svm, match: svm}
  - {name: opencv, match: opencv_lbph}
