from fencepost import Client

client = Client()

@client.serve("math.double")
def double(n: int) -> int:
    return n * 2

with client.serving():
    print(client.submit_and_wait("math.double", 21))
