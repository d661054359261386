"""Finds topics in short texts of any language, with no model and no download.

Texts become TF-IDF vectors of words and of 3- to 5-character pieces, reduced by SVD (latent semantic analysis), and are
then averaged with their nearest neighbours, which joins the wordings of one intent. No single clustering gets every
topic right, so the candidates are the clusters of several, and the neighbourhoods of many texts. None of this sees an
outcome, so each candidate is a fair test.
"""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from splitvane.arrays import Floats, Mask

MOST_CHARS = 400
_COMPONENTS = 100
_NEIGHBOURS, _SMOOTHINGS = 10, 3
_CLUSTER_COUNTS = (2, 3, 5, 7, 10, 14, 20, 20, 28, 40, 56)
_CENTRES = 300
_NEIGHBOURHOOD_SHARES = (0.025, 0.04, 0.06, 0.09, 0.15)
_THEME_SIMILARITY = 0.5
_KEYWORDS = 3
_STOP_WORD_WEIGHT = 0.3
"""A word such as "not" or "after" is a keyword only where it sets a topic apart about as well as any other."""

_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, Japanese and Chinese."""
_MARKS = r"\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
"""Accents and vowel signs, which `\\w` leaves out."""
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W\d_{_UNSPACED}]|[{_MARKS}]){{2,}})")


def words(text: str) -> list[str]:
    """In a script with no spaces, each pair of characters stands for a word."""
    found: list[str] = []
    for run, word in _WORD.findall(text.casefold()):
        found += [word] if word else [run[start : start + 2] for start in range(max(1, len(run) - 1))]
    return found


def _pieces(word: str) -> list[str]:
    if re.match(f"[{_UNSPACED}]", word):
        return [word, *word]
    padded = f" {word} "
    return [padded[start : start + size] for size in (3, 4, 5) for start in range(len(padded) - size + 1)]


def _vectors(texts: Sequence[str]) -> Any:
    """A sparse row of length 1 for each text, or None where they hold no word."""
    split = [words(text[:MOST_CHARS]) for text in texts]
    if not any(split):
        return None
    counter = CountVectorizer(analyzer=list, dtype=np.float32)
    by_word = counter.fit_transform(split)
    # Each distinct word is cut into pieces once, and not wherever it occurs.
    by_piece = by_word @ CountVectorizer(analyzer=_pieces, dtype=np.float32).fit_transform(
        counter.get_feature_names_out()
    )
    by_phrase = CountVectorizer(analyzer=lambda each: [*each, *map(" ".join, pairwise(each))], dtype=np.float32)

    def weighted(counts: Any) -> Any:
        shared = counts.getnnz(axis=0) > 1
        return TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, shared] if shared.any() else counts)

    return normalize(sparse.hstack([weighted(by_piece), 0.6 * weighted(by_phrase.fit_transform(split))], "csr"))


def _neighbour_means(points: Floats) -> Any:
    """A sparse matrix that averages each point's neighbours."""
    count = min(_NEIGHBOURS, len(points) - 1)
    blocks = np.array_split(points, math.ceil(len(points) / 500))
    nearest = np.concatenate([np.argpartition(-block @ points.T, count)[:, :count].copy() for block in blocks])
    rows = np.repeat(np.arange(len(points)), count)
    links = sparse.csr_matrix((np.ones(rows.size, np.float32), (rows, nearest.ravel())), (len(points),) * 2)
    return normalize(links + links.T, "l1")


def topics(texts: Sequence[str]) -> tuple[Mask, Floats]:
    """A row of members for each candidate topic, and a point for each text, by which typical ones are found."""
    distinct, places = np.unique(np.array([text[:MOST_CHARS] for text in texts], object), return_inverse=True)
    if len(distinct) < 2 or (vectors := _vectors(distinct.tolist())) is None:
        return np.zeros((0, len(texts)), bool), np.zeros((len(texts), 1))
    left, scales, _ = randomized_svd(vectors, min(_COMPONENTS, *vectors.shape), n_iter=2, random_state=0)
    points = normalize(left * scales)[places]
    means = _neighbour_means(points)
    for _ in range(_SMOOTHINGS):
        points = normalize(means @ points)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = [
            KMeans(count, n_init=1, max_iter=20, random_state=seed).fit_predict(points) == np.arange(count)[:, None]
            for seed, count in enumerate(_CLUSTER_COUNTS)
            if count <= len(distinct)
        ]
    similarities = points[np.random.default_rng(0).permutation(len(points))[:_CENTRES]] @ points.T
    edges = np.quantile(similarities, 1 - np.array(_NEIGHBOURHOOD_SHARES), axis=1, keepdims=True)
    # Equal texts are equally near but for rounding, and must stay together.
    return np.concatenate([*clusters, *(similarities >= edges - 1e-5)]), points


def themes(texts: Sequence[str]) -> tuple[Mask, list[str]]:
    """For each of the commonest texts, a row that marks those which say much the same, and that text."""
    if (vectors := _vectors(texts)) is None:
        return np.zeros((0, len(texts)), bool), []
    centres = [text for text, _ in Counter(texts).most_common(_CENTRES)]
    place = {text: index for index, text in enumerate(texts)}
    return (vectors[[place[text] for text in centres]] @ vectors.T).toarray() >= _THEME_SIMILARITY, centres


def keywords(inside: Sequence[str], outside: Sequence[str]) -> list[str]:
    """The words that most set some texts apart from the others, by their term in the Kullback-Leibler divergence."""
    ours, theirs = (Counter(word for text in texts for word in set(words(text))) for texts in (inside, outside))

    def score(word: str) -> float:
        share, weight = ours[word] / len(inside), _STOP_WORD_WEIGHT if word in ENGLISH_STOP_WORDS else 1
        return weight * share * math.log(share / ((theirs[word] + 1) / (len(outside) + 1) + 0.02))

    common = (word for word, count in ours.items() if count >= 3)
    ranked = sorted(common, key=lambda word: (-score(word), word))
    return [word for word in ranked[:_KEYWORDS] if score(word) > max(0, score(ranked[0]) / 4)]
