"""Print the phones and mouth shapes that the microphone hears: python examples/microphone.py [SECONDS]"""

import sys

import streamrk
from streamrk.io.listening import listen
from streamrk.speech.mouth import VISEMES, viseme_weights
from streamrk.speech.phones import to_ipa

sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # not every terminal has IPA
model = streamrk.load("phones-en")
mouth = "sil"
for update in listen(model, seconds=float(sys.argv[1]) if sys.argv[1:] else 10):
    for weights in viseme_weights(update.probabilities, model.labels):
        mouth = VISEMES[weights.argmax()]  # a renderer would blend its shapes by all 15 weights
    for start, end, label, confidence in update.segments:
        print(f"{start:6.2f} {end:6.2f}  {label:3} {to_ipa(label):3} {confidence:4.0%}  mouth now: {mouth}")
