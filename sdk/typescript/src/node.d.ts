// The little of Node's API that this package uses, so that it builds with `tsc` alone.

declare module "node:async_hooks" {
  export class AsyncLocalStorage<S> {
    getStore(): S | undefined;
    run<T>(store: S, work: () => T): T;
  }
}

declare module "node:buffer" {
  interface Bytes extends Uint8Array {
    toString(encoding?: "base64"): string;
  }
  export const Buffer: {
    from(text: string, encoding?: "base64"): Bytes;
    from(bytes: ArrayBufferLike, offset: number, length: number): Bytes;
    byteLength(text: string): number;
  };
}

declare module "node:child_process" {
  interface Output {
    setEncoding(encoding: "utf8"): Output;
    on(event: "data", listener: (text: string) => void): void;
    unref(): void;
  }
  export interface ChildProcess {
    stdout: Output;
    stderr: Output;
    kill(signal?: string): boolean;
    ref(): void;
    unref(): void;
    on(event: "error" | "exit" | "close", listener: (cause: unknown) => void): void;
  }
  export function spawn(file: string, args: string[], options: object): ChildProcess;
}

declare module "node:crypto" {
  export function randomUUID(): string;
}

declare module "node:events" {
  export function setMaxListeners(count: number, target: EventTarget): void;
}

declare module "node:fs" {
  export function mkdtempSync(prefix: string): string;
  export function readFileSync(path: string): Uint8Array;
  export function rmSync(path: string, options: object): void;
}

declare module "node:http" {
  interface IncomingMessage extends AsyncIterable<Uint8Array> {
    statusCode: number;
    headers: Record<string, string | undefined>;
    on(event: "error", listener: () => void): void;
  }
  interface ClientRequest {
    on(event: "error", listener: (error: Error) => void): void;
    end(body?: string): void;
  }
  export function request(
    url: string,
    options: object,
    answered: (response: IncomingMessage) => void,
  ): ClientRequest;
}

declare module "node:https" {
  export { request } from "node:http";
}

declare module "node:os" {
  export function tmpdir(): string;
}

declare module "node:path" {
  export function join(...parts: string[]): string;
}

declare module "node:process" {
  const process: {
    env: Record<string, string | undefined>;
    emitWarning(message: string, options: { type: string; detail: string | undefined }): void;
    on(event: "exit", listener: () => void): void;
    off(event: "exit", listener: () => void): void;
  };
  export default process;
}

declare module "node:timers/promises" {
  export function setImmediate(): Promise<void>;
}
