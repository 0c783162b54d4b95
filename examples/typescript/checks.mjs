// A verifier, a check in the caller and a check at a merge. Start `fencepost dev`, then
// `node checks.mjs`.
import { randomUUID } from "node:crypto";
import { Client, Review } from "fencepost";

const client = new Client();

const review = (square, root) =>
  root ** 2 === square ? Review.accept() : Review.reject(`${root}**2 is not ${square}`);

// Stands in for a model that is confidently wrong until it is told why.
function find(square, { rejection }) {
  if (rejection === undefined) return Math.floor(square / 2);
  console.log(`told: ${rejection}`);
  return Math.sqrt(square);
}

async function sum(squares, attempt) {
  const finders = squares.map((payload) => ({ subject: "roots.find", payload }));
  const children = await attempt.spawn("find", finders);
  const roots = await children.allChecked((index, root) => review(squares[index], root));
  return roots.reduce((total, root) => total + root, 0);
}

const workers = await Promise.all([
  client.serve("roots.find", find),
  client.serve("roots.verify", (square, attempt) =>
    review(square, attempt.input("result").content),
  ),
  client.serve("roots.sum", sum),
]);

const terms = { scope: randomUUID(), backoff: [10, 10] };
const verified = await client.submitAndWait("roots.find", 49, {
  ...terms,
  verifier: "roots.verify",
});
const checked = await client.resultChecked("roots.find", 64, (root) => review(64, root), terms);
const merged = await client.submitAndWait("roots.sum", [4, 9, 16], terms);
console.log(`verified ${verified}, checked ${checked}, merged ${merged}`);

await Promise.all(workers.map((worker) => worker.shutdown()));
