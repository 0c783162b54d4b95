// What the routes in data/ reply, for the pages' type checks. Times are RFC 3339.

type State = "queued" | "running" | "waiting" | "succeeded" | "failed" | "cancelled" | "expired";

interface Session {
  namespace: string;
  version: string;
  read_only: boolean;
  may: { manage: boolean; answer: boolean };
  /** These three are absent while the monitor loads. */
  at?: string;
  alarms?: number;
  inbox?: number;
}

/** The start of some content: JSON text as it is stored, or for raw bytes, hex. */
interface Excerpt {
  text: string;
  bytes: number;
  binary: boolean;
  clipped: boolean;
}

interface Subject {
  subject: string;
  backlog: number;
  delayed: number;
  oldest_wait_seconds?: number | null;
  running: number;
  stalled: number;
  waiting: number;
  succeeded: number;
  failed: number;
  cancelled: number;
  expired: number;
  submitted_per_second: number;
  finished_per_second: number;
  failed_per_second: number;
  workers: number;
  paused: boolean;
}

interface Alarm {
  kind: string;
  subject?: string | null;
  message: string;
  advice: string;
}

interface Sample {
  at: string;
  submitted: number;
  succeeded: number;
  failed: number;
  backlog: number;
  p50_seconds?: number | null;
  p99_seconds?: number | null;
}

interface Pause {
  subject: string;
  reason?: string;
  since: string;
}

interface Overview {
  subjects: Subject[];
  workers: { name: string; subject: string; slots?: number | null }[];
  alarms: Alarm[];
  truncated: boolean;
  history: Sample[];
  pauses: Pause[];
}

interface Listed {
  id: string;
  state: State;
  since: string;
}

interface Paged<Item> {
  items: Item[];
  next?: string | null;
}

/** An item of a listing whose own record may be unreadable. */
type Detailed<Detail> = Listed & { detail?: Detail; problem?: string };

interface Explanation {
  id: string;
  blocked_by?: Explanation;
  attempts: number;
  max_attempts: number;
  now: string;
  next: string;
  advice?: string | null;
}

interface Question {
  id: string;
  kind: string;
  trouble?: string;
  task: string;
  prompt: string;
  details?: Excerpt;
  /** Each as JSON text, as are `default` and `answer`. */
  options: string[];
  default?: Excerpt;
  answer?: Excerpt;
  /** Whether part of what is asked was left out. */
  abridged: boolean;
  asked_at: string;
  deadline: string;
  state: State;
  with?: string;
  answerer?: string;
  answered_by?: string;
  closed_at?: string;
}

interface Handoff {
  from: string;
  to: string;
  reason: string;
  state: State;
  offered_at: string;
  claimed_at?: string;
  finished_at?: string;
}

interface Step {
  name: string;
  state: string;
  runs: number;
  started_at: string;
  updated_at: string;
  idempotency_key: string;
  error?: string;
  result?: Excerpt;
}

interface Task {
  id: string;
  subject: string;
  state: State;
  event?: { id: string; group: string };
  tick?: { schedule: string };
  parent?: string;
  run?: string;
  handed_to?: string;
  attempts: number;
  max_attempts: number;
  generation: number;
  priority: string;
  submitted_at: string;
  updated_at: string;
  deadline: string;
  not_before?: string;
  holder?: string;
  worker?: string;
  lease_expires_at?: string;
  fence?: number;
  error?: string;
  verifier?: string;
  sender?: { key: string; agent?: string };
  signer?: { key: string; agent?: string };
  flags?: { source: string; reason: string; at: string }[];
  history: {
    attempt: number;
    holder: string;
    started_at: string;
    ended_at: string;
    cause: string;
    reason: string;
  }[];
}

interface TaskPage {
  task: Task;
  explanation?: Explanation;
  contents: (Excerpt & { name: string })[];
  question?: Question;
  steps: Step[];
  questions: Question[];
  handoffs: Handoff[];
  /** What could not be read, or was left out. */
  gaps: string[];
}

interface RunNode {
  id: string;
  parent?: string;
  depth: number;
  edge: string;
  name?: string;
  shared?: string;
  state: State;
  waits_for?: string;
  error?: string;
  queued_ms: number;
  working_ms: number;
  waiting_ms: number;
  /** Its children that are not shown. */
  omitted: Partial<Record<State, number>>;
}

interface RunPage {
  id: string;
  budget: Record<string, { spent: number; limit?: number }>;
  states: Partial<Record<State, number>>;
  queued_ms: number;
  working_ms: number;
  waiting_ms: number;
  orphans: number;
  convoys: { on: string; queued: number; running: number }[];
  nodes: RunNode[];
  truncated: boolean;
}

interface Lease {
  name: string;
  fence: number;
  waiting: number;
  holders: { holder: string; fence: number; since: string; expires_at: string }[];
}

interface Schedule {
  name: string;
  cron: string;
  time_zone: string;
  subject: string;
  paused: boolean;
  overdue: boolean;
  next_at?: string;
  last?: { at: string; task: string };
  error?: { message: string };
}

interface Some<Item> {
  items: Item[];
  truncated: boolean;
  unreadable: number;
}

interface Limits {
  semaphores: Some<Lease & { permits: number }>;
  rates: Some<{ name: string; interval_seconds: number; booked_seconds: number }>;
}

/** What a page is given besides its data. */
interface Context {
  session: Session;
  /** The part of the address after the page's name. */
  id: string;
  query: URLSearchParams;
}

interface Page<Data> {
  title: string;
  /** The route that has its data, after `v1/dashboard/`. */
  source(place: Pick<Context, "id" | "query">): string;
  /** Stays on the page while its data loads or fails. */
  controls?(context: Context): import("./assets/dom.js").Child;
  view(data: Data, context: Context): import("./assets/dom.js").Child;
}
