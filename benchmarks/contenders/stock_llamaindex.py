from llama_index.llms.google_genai import GoogleGenAI

from benchmarks.contenders import Client


def build(models: list[str]) -> Client:
    llm = GoogleGenAI(model=models[0])
    return Client(llm.complete, llm.acomplete)
