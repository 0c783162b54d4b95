from fencepost import Client

client = Client()

@client.serve("greet")
def greet(name: str) -> str:
    return f"Hello, {name}!"

with client.serving():
    print(client.submit_and_wait("greet", "world"))
