// What the sidecar reports of agents, policies and votes.

/** The holder of a key whose signature has been verified. */
export interface Signer {
  /** An unregistered key has none. */
  agent?: string;
  /** The model family that the agent is declared to be of. */
  family?: string;
  key: string;
}

/** Whom the namespace trusts. */
export interface Trust {
  signaturesRequired: boolean;
  /** The key that signs changes to agents and policies. */
  administrator?: string;
  /** Rises with each such change. */
  serial: number;
  /** The key that the sidecar signs with. */
  key?: string;
  /** The sidecar's agent, if its key is registered and counts. */
  agent?: string;
}

export interface Agent {
  name: string;
  family?: string;
  administrator: boolean;
  /** Whether it has a key that can sign now. */
  active: boolean;
  /** What a key signs from `until` does not count, and if it is `revoked`, nothing does. */
  keys: { key: string; addedAt: Date; until?: Date; revoked: boolean }[];
}

/** What holds for the subjects that match a pattern. */
export interface Policy {
  subject: string;
  /** The only agents that may submit or publish. */
  submit?: string[];
  /** The only agents that may serve or subscribe. */
  serve?: string[];
  payloadSchema?: unknown;
  resultSchema?: unknown;
  verifier?: string;
}

/** An unsigned, forged or unauthorised record that was not acted on. */
export interface SetAside {
  key: string;
  revision: number;
  at: Date;
  reason: string;
  size: number;
}

/** A vote at one moment. */
export interface Votes<R = unknown> {
  id: string;
  subject: string;
  voters: number;
  threshold: number;
  distinctFamilies: boolean;
  outcome: "committing" | "revealing" | "decided" | "no_quorum" | "stopped";
  /** Those that count, the most common first. There are none until all have committed. */
  answers: { answer: R; agents: string[] }[];
  ballots: { task: string; agent?: string; family?: string; answer?: R; counted: boolean }[];
  /** The agents that signed two things which cannot both be their answer. */
  caught: { agent: string; fault: "equivocated" | "broke_commitment"; proof: Evidence[] }[];
}

/** A signed result, with all that is needed to check it without a broker. */
export interface Evidence {
  task: string;
  incarnation: string;
  result: unknown;
  key: string;
  signature: string;
}
