"""How files write a value that is not there."""

WORDS = (
    *("NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "\\N"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
"""pandas' own, and the `\\N` of databases. `None` is not among them, as it often names a class."""
AMONG_NUMBERS = (
    *("", "none", "?", "-", ".", "(null)", "[null]", "<null>", "#div/0!", "#value!", "#num!"),
    *dict.fromkeys(word.lower() for word in WORDS),
)
"""In lower case. Where no name can be meant, more stands for no value."""
