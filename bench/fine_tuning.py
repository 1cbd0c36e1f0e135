"""A plain Keras script: `python -m bench.fine_tuning FOLDER ACCURACY`.

It fine-tunes a pretrained ResNet-18 on the class folders in FOLDER/train, stops as soon as it has
that accuracy on FOLDER/val, and scores FOLDER/test.
"""

import json
import os
import sys

import keras
import keras_hub

MOST_EPOCHS = 8


class StopWhenReached(keras.callbacks.Callback):
    def __init__(self, accuracy: float) -> None:
        self.accuracy = accuracy

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.model.stop_training = logs["val_accuracy"] >= self.accuracy - 1e-6


if __name__ == "__main__":
    folder, accuracy = sys.argv[1:]
    keras.utils.set_random_seed(0)
    classes = sorted(os.listdir(f"{folder}/train"))
    train, val, test = (
        keras.utils.image_dataset_from_directory(
            f"{folder}/{split}", class_names=classes, image_size=(224, 224), batch_size=16
        ).cache()
        for split in ("train", "val", "test")
    )
    model = keras_hub.models.ImageClassifier.from_preset(
        "hf://timm/resnet18.a1_in1k", num_classes=len(classes)
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(5e-4), loss, metrics=["accuracy"])
    stop = StopWhenReached(float(accuracy))
    history = model.fit(
        train.shuffle(64), validation_data=val, epochs=MOST_EPOCHS, callbacks=[stop], verbose=0
    ).history["val_accuracy"]
    model.save(f"{folder}/model.keras")
    scores = {
        "epochs": len(history),
        "val": history[-1],
        "test": model.evaluate(test, verbose=0)[1],
    }
    print("\n" + json.dumps(scores))
