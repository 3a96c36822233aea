"""JPEG files to LBPH features: `python opencv_extract.py DIRECTORY OUTPUT_FILE THREAD_COUNT`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

BATCH_SIZE = 32


def extract_features(paths: list[Path]) -> np.ndarray:
    recognizer = cv2.face.LBPHFaceRecognizer_create()
    images = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]
    recognizer.train(images, np.arange(len(images)))
    return np.concatenate(recognizer.getHistograms())


def main(directory: str, output_path: str, thread_count: str) -> None:
    cv2.setNumThreads(1)
    paths = sorted(Path(directory).rglob("*.jpg"))
    batches = [paths[start : start + BATCH_SIZE] for start in range(0, len(paths), BATCH_SIZE)]
    with ThreadPoolExecutor(int(thread_count)) as executor, open(output_path, "wb") as file:
        for features in executor.map(extract_features, batches):
            features.tofile(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
