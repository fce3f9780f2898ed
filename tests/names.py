PRO = "gemini-pro-latest"
FLASH = "gemini-flash-latest"
LITE = "gemini-flash-lite-latest"
EMBEDDING = "gemini-embedding-2"


def wire(gemini):
    """What reached the server, as (model, kind of error or None)."""
    return [(request.model, request.kind) for request in gemini.requests]


def long_prompt(paragraphs=400, question="Which paragraph matters?"):
    """About 50 tokens a paragraph."""
    body = "\n\n".join(f"Paragraph {n}. " + "Some plain words. " * 10 for n in range(paragraphs))
    return f"Answer from the context.\n\n{body}\n\n{question}"
