/** Whether an integer keeps its digits in Fencepost's JSON: signed or unsigned 64 bits. */
export function fits64Bits(integer: bigint): boolean {
  return integer >= -(2n ** 63n) && integer < 2n ** 64n;
}
