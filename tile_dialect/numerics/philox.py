"""The Philox-4x32 generator. A word depends on its position alone, so any tile can make its own."""

from __future__ import annotations

from ..host.lazy import Array, np

_WORD = 2**32
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox_words(key: int, counter: int, rounds: int, first: int, count: int) -> Array:
    """`count` words of the stream that starts at the 128-bit `counter`, from word `first` on."""
    block, skipped = divmod(first, 4)
    counter += block
    # The words are held in 64 bits, which leaves room for a carry and for a whole product.
    carry = np.arange(-(-(skipped + count) // 4), dtype=np.uint64)
    words: list[Array] = []
    for n in range(4):
        carry, word = np.divmod(carry + (counter >> 32 * n) % _WORD, _WORD)
        words.append(word)
    for n in range(rounds):
        k0, k1 = (((key >> 32 * half) + n * _KEY_STEPS[half]) % _WORD for half in range(2))
        (h0, l0), (h1, l1) = (np.divmod(c * m, _WORD) for c, m in zip(words[::2], _MULTIPLIERS))
        words = [h1 ^ words[1] ^ k0, l1, h0 ^ words[3] ^ k1, l0]
    return np.stack(words, axis=-1).reshape(-1)[skipped : skipped + count]
