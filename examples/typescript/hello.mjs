// A worker and a submitter. Start `fencepost dev`, then `node hello.mjs`.
import { Client } from "fencepost";

const client = new Client();
const worker = await client.serve("math.double", (n) => n * 2);
console.log(await client.submitAndWait("math.double", 21));
await worker.shutdown();
