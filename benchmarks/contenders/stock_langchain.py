from langchain_google_genai import ChatGoogleGenerativeAI

from benchmarks.contenders import Client


def build(models: list[str]) -> Client:
    llm = ChatGoogleGenerativeAI(model=models[0])
    return Client(llm.invoke, llm.ainvoke, astream=llm.astream)
