/** Milliseconds, or text with a unit, such as "1m30s". */
export type Duration = number | string;

/** The keys of a type. Any other is passed on too: `onInterrupt` becomes `on-interrupt`. */
export interface Declaration {
  /** In place of the function's name. */
  name?: string;
  /** Passes bytes both ways, in place of JSON. */
  raw?: boolean;
  executor?: string;
  timeout?: Duration;
  killAfter?: Duration;
  /** Short for `retry.maxAttempts`. */
  maxAttempts?: number;
  retry?: { maxAttempts?: number; delay?: Duration; multiplier?: number; maxDelay?: Duration };
  concurrency?: number;
  rateLimit?: string;
  perGroup?: { concurrency?: number; rateLimit?: string };
  keyOnFailure?: "release" | "hold";
  then?: TypeName;
  onFailure?: TypeName;
  cron?: string;
  settings?: Record<string, unknown>;
  [key: string]: unknown;
}

/** The options of `POST /tasks`. Any other is passed on too: `someOption` becomes `some-option`. */
export interface SubmitOptions {
  executor?: string;
  priority?: number;
  timeout?: Duration;
  delay?: Duration;
  at?: Date | string;
  key?: string;
  unique?: string;
  onConflict?: "keep" | "replace";
  expires?: Duration | Date;
  group?: string;
  after?: Id | Id[];
  runIf?: "succeeded" | "ended" | "failed";
  gather?: boolean;
  then?: TypeName;
  onFailure?: TypeName;
  /** Makes it safe for the client to send the submission again. Not for children. */
  idempotencyKey?: string;
  /** Fields such as `traceparent` and `x-context-tenant`. A child takes its parent's instead. */
  context?: Record<string, string>;
  [option: string]: unknown;
}

export type TypeName = string | { readonly type: string };
export type Id = string | { readonly id: string | undefined };

export interface WaitOptions {
  /** In milliseconds. The task goes on when the time is up. */
  timeout?: number;
  signal?: AbortSignal;
}

export interface TaskRecord {
  id: string;
  type: string;
  state: string;
  error?: string;
  [field: string]: unknown;
}

export interface Handle<Result = unknown> {
  readonly id: string;
  /** The submission found an unfinished task with its `unique`, which this stands for. */
  readonly duplicate: boolean;
  /** Rejects with TaskFailed, or with WaitTimeout. */
  result(options?: WaitOptions): Promise<Result>;
  /** This and the rest are not for children. */
  record(): Promise<TaskRecord>;
  cancel(): Promise<TaskRecord>;
  /** With `cascade`, it also revives the tasks that its failure cancelled. */
  retry(options?: { cascade?: boolean }): Promise<TaskRecord>;
  /** Resolves once the signal is stored. The value is JSON, unless it is bytes. */
  signal(name: string, value?: unknown): Promise<void>;
}

export interface Batch<Result = unknown> {
  /** Absent for children, and when there were no items. */
  readonly id: string | undefined;
  readonly handles: Handle<Result>[];
  /** In the order of the items. The timeout is for all of them together. */
  results(options?: WaitOptions): Promise<Result[]>;
}

/** The argument may be left out where the handler needs none. */
export type Arguments<Argument> = undefined extends Argument ? [argument?: Argument] : [argument: Argument];

export interface TaskType<Argument = unknown, Result = unknown> {
  readonly type: string;
  /** Resolves once the task is stored. */
  submit(...argument: Arguments<Argument>): Promise<Handle<Result>>;
  /** A task for each item, in one batch. */
  map(items: Iterable<Argument>): Promise<Batch<Result>>;
  options(options: SubmitOptions): TaskType<Argument, Result>;
}

export interface Task<Argument = unknown, Result = unknown> extends TaskType<Argument, Awaited<Result>> {
  /** A plain call, here and now. */
  (...argument: Arguments<Argument>): Result;
}

export interface Attempt {
  readonly id: string;
  readonly type: string;
  /** 1 for the first. */
  readonly number: number;
  readonly key: string | undefined;
  readonly settings: Readonly<Record<string, string>>;
  readonly pluginSettings: Readonly<Record<string, string>>;
  readonly context: Readonly<Record<string, string>>;
  /** Aborted by a cancel, a time-out, a shutdown or a stray exception. */
  readonly signal: AbortSignal;
  log: (...values: unknown[]) => void;
  /** From 0 to 1. */
  progress: (fraction: number) => void;
  /** What the task is waiting for, shown in its record. No text takes that back. */
  reason: (text?: string) => void;
  /** For this attempt and its later children. */
  setContext: (name: string, value: string) => Promise<void>;
  /** Stores the value for later attempts, in place of any earlier one of that name. */
  checkpoint: (name: string, value: string | Uint8Array) => Promise<void>;
  recall: (name: string) => Promise<Buffer | undefined>;
  /** Says that the work is whole, so that a return counts as success even after a shutdown's abort. */
  markComplete: () => void;
}

export type Handler<Argument, Result> = (argument: Argument, attempt: Attempt) => Result;
export type RawResult = Uint8Array | string | void;
type Raw = Declaration & { raw: true };
type RawHandler = Handler<Buffer, RawResult | Promise<RawResult>>;

export function task(name: string, declaration: Raw, handler: RawHandler): Task<Uint8Array | string, Promise<Buffer>>;
export function task<A, R>(name: string, declaration: Declaration, handler: Handler<A, R>): Task<A, R>;
export function task<A, R>(nameOrDeclaration: string | Declaration, handler: Handler<A, R>): Task<A, R>;
export function task<A, R>(handler: Handler<A, R>): Task<A, R>;

/** A type by its name, whatever its language. Inside a task, it makes children. */
export function taskType<A = unknown, R = unknown>(type: string, options?: { raw?: boolean }): TaskType<A, R>;

/** The attempt that the caller is part of. */
export function currentAttempt(): Attempt | undefined;

/** Calls the function, unless its value is stored. Either way it gives what the stored JSON says. */
export function step<A extends unknown[], R>(name: string, work: (...values: A) => R, ...values: A): Promise<Stored<R>>;

/** What a value is after its way through JSON. */
export type Stored<T> =
  T extends PromiseLike<infer Value> ? Stored<Value>
  : T extends { toJSON(): infer Json } ? Json
  : T extends object ? { [Key in keyof T]: Stored<T[Key]> }
  : T;

/** Makes a child for each item, once, and suspends the task until all have ended. Rejects with TaskFailed. */
export function map<A, R>(name: string, type: TaskType<A, R>, items: Iterable<A>): Promise<R[]>;

/** Suspends the task for that long, or until then. In a plain call it resolves at once. */
export function sleep(name: string, length: Duration | Date): Promise<void>;

/** Suspends the task until it is sent this signal, and gives its value. Rejects with WaitTimeout. */
export function signal<T = unknown>(name: string, options?: { timeout?: Duration | Date; raw?: boolean }): Promise<T>;

/** The filters of `GET /tasks`. A time is an instant, or a duration ago such as "2h". */
export interface Filter {
  type?: TypeName;
  state?: string | string[];
  executor?: string;
  batch?: Id;
  parent?: Id;
  key?: string;
  group?: string;
  schedule?: string;
  context?: Record<string, string>;
  since?: Date | string;
  until?: Date | string;
  error?: string;
  cause?: string;
}

export interface Failure {
  type: string;
  error: string;
  count: number;
  lastAt: string;
  /** The id of the latest. */
  example: string;
  /** For the filter of that name. */
  cause: string;
}

export interface ClientOptions {
  /** By default TASKD_URL, or http://localhost:8080. */
  url?: string;
  /** By default TASKD_TOKEN. */
  token?: string;
  /** For how many milliseconds to ride out a restart or a 429: 30,000 by default. */
  retryFor?: number;
  /** The most connections for submissions, and as many again for waiting: 128 by default. */
  maxConnections?: number;
}

/** Sets up the client that tasks are submitted through. */
export function configure(options: ClientOptions): void;

/** Always speaks HTTP, even inside a task. Idle connections do not keep the process alive. */
export class Client {
  constructor(options?: ClientOptions);
  task<A, R>(type: TaskType<A, R>): TaskType<A, R>;
  task<A = unknown, R = unknown>(type: string, options?: { raw?: boolean }): TaskType<A, R>;
  /** For a task that was submitted earlier. */
  handle<R = unknown>(id: string, options?: { raw?: boolean }): Handle<R>;
  /** By its name. It need not exist yet. */
  schedule(name: string, options?: { raw?: boolean }): Schedule;
  schedules(): Promise<ScheduleRecord[]>;
  /** The newest `limit`: 1,000 by default. With `preview`, each has the start of its payload. */
  tasks(filter?: Filter & { limit?: number; preview?: boolean }): Promise<TaskRecord[]>;
  count(filter?: Filter): Promise<number>;
  /** Failed tasks by their cause, the commonest first. */
  failures(filter?: Filter): Promise<Failure[]>;
  cancelAll(filter: Filter): Promise<{ count: number; stopped?: string }>;
  retryAll(filter: Filter & { cascade?: boolean }): Promise<{ count: number; stopped?: string }>;
}

/** The options of `PUT /schedules/{name}`. Give one of `cron`, `fixedRate` and `fixedDelay`. */
export interface ScheduleKeys {
  cron?: string;
  zone?: string;
  fixedRate?: Duration;
  fixedDelay?: Duration;
  initialDelay?: Duration;
  missed?: "once" | "skip";
  executor?: string;
  priority?: number;
  timeout?: Duration;
  key?: string;
  group?: string;
  [key: string]: unknown;
}

export interface ScheduleRecord {
  name: string;
  type: string;
  source: "config" | "api";
  paused: boolean;
  nextAt: string | null;
  skipped: number;
  last: { id: string; state: string } | null;
  [field: string]: unknown;
}

export interface Schedule {
  readonly name: string;
  /** Makes it, or replaces all that it had. */
  set(type: TypeName, keys: ScheduleKeys, payload?: unknown): Promise<ScheduleRecord>;
  record(): Promise<ScheduleRecord>;
  delete(): Promise<void>;
  /** Makes a run now, which stands for the given time. It is refused while another is unfinished. */
  run<R = unknown>(scheduledFor?: Date | string): Promise<Handle<R>>;
  pause(): Promise<ScheduleRecord>;
  resume(): Promise<ScheduleRecord>;
}

/** Thrown by a handler: no retry can mend this. */
export class GiveUp extends Error {}

/** Thrown by a handler: the next attempt, if there is one, waits at least this long. */
export class RetryIn extends Error {
  constructor(milliseconds: number, message?: string, options?: ErrorOptions);
  readonly milliseconds: number;
}

export class TaskdError extends Error {}

/** The task is final, and did not succeed. */
export class TaskFailed extends TaskdError {
  constructor(id: string, state: string, error: string);
  readonly id: string;
  readonly state: string;
  readonly error: string;
}

/** taskd did not carry out the request. */
export class Refused extends TaskdError {
  constructor(status: number, message: string);
  readonly status: number;
}

/** taskd could not be reached, and nothing was stored. */
export class Unreachable extends TaskdError {}

/** The request was sent, and no answer came: it may or may not have been carried out. */
export class OutcomeUnknown extends TaskdError {}

/** The task is not final yet, or a signal did not come in time. */
export class WaitTimeout extends TaskdError {}

/** taskd gave up a long search. */
export class Incomplete extends TaskdError {
  constructor(found: unknown);
  /** The answer for the tasks that it did look at. */
  readonly found: unknown;
}

/** Unwinds a handler whose task has to wait. It will run again from the top, so let this pass. */
export class Suspended extends Error {}
