"""Split a long book into sentences, and count the words in each."""

import random
from collections import Counter

from nltk.tokenize import PunktSentenceTokenizer
from truth import Clock

random.seed(0)
words = [f"word{index}" for index in range(2000)]
book = " ".join(" ".join(random.choices(words, k=random.randint(4, 20))).capitalize() + "." for _ in range(26_000))

with Clock(None, None):
    sentences = PunktSentenceTokenizer().tokenize(book)
    lengths = Counter(len(sentence.split()) for sentence in sentences)
print(lengths.most_common(3))
