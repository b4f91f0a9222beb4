"""What a small model may write, in llama.cpp's GBNF: a block of code, words, or either."""

CODE, WORDS, EITHER = "code", "words", "code | words code?"

# No line is a comment, which is slow to write, or a magic, which `copies` could not read.
_RULES = r"""
code ::= "```python\n" line ("\n" | line)* "```"
line ::= [^`#%!\n] [^\n]* "\n"
words ::= ("`"? [^`])+ "`"?
"""


def grammar(form: str) -> str:
    return f"root ::= {form}{_RULES}"
