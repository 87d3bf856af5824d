// What the daemon answers, as far as the dashboard reads it, and what the dashboard's modules share.

interface Session { reads: boolean; admin: boolean; time: string; token?: string; basePath?: string; version?: string }
interface Timing { count: number; totalMs: number; recentCount: number; p50Ms: number; p95Ms: number; p99Ms: number }
interface Sizes { coreSize: number; maxSize: number; queueCapacity: number }

interface Executor extends Sizes {
  name: string; state: string; paused: boolean; retired: boolean; durable: boolean;
  growth: string; rejectionPolicy: string; configured: Sizes; node?: string; awaitsStore: boolean;
  poolSize: number; active: number; queued: number; queueRemaining: number; deferred: number; headWaitMs: number;
  submitted: number; succeeded: number; failed: number; rejected: number; recentRejected: number;
  waitTime: Timing; runTime: Timing;
  advice: { verdict: string; summary: string; reasons: string[]; set: Record<string, number> };
}

interface Held { executor: string; type: string; cause: string; tasks: number }
interface Group { type: string; group?: string; waiting: number; running: number }

interface TaskType {
  name: string; handler: string; executor: string; known: boolean; limits: Record<string, string>;
  unfinished: Record<string, number>; finished: Record<string, number>;
}

interface Executors {
  time: string; startedAt: string; oldestAgeMs: number; executors: Executor[]; held: Held[];
  unfinished: Record<string, number>; finished: Record<string, number>;
}

interface PluginStatus {
  name: string; state: string; error?: string; hash?: string; handlers: string[]; path?: string;
  isolation: string; loadedAt?: string; hosts: number; hostRestarts: number;
}

interface ClusterNode { name: string; self: boolean; alive: boolean; startedAt?: string; seenAt?: string; running: number }

interface Health {
  status: string;
  components?: {
    config?: { status: string; details?: { refusedReload?: string; pendingRestart?: string[] } };
    upkeep?: { status: string; details?: { error?: string } };
    plugins?: {
      status: string;
      details?: {
        loaded: string[]; failed?: Record<string, string>; missingHandlers?: Record<string, string>;
        goneTypes?: Record<string, number>;
      };
    };
    store?: {
      status: string;
      details?: { kind: string; error?: string; sizeBytes: number; finishedTasks: number; nodes?: ClusterNode[] };
    };
  };
}

interface Tag { name: string; props: Record<string, any>; children: (Tag | string)[] }
type Child = Tag | string | number | false | null | undefined | Child[];

/** What to tell the user after an action. Plain text is good news. */
type Outcome = string | { tone: string; text: string };

/** What every refresh fetches. An Error stands for an endpoint that refused. */
interface Context {
  session: Session; health: Health | Error; pools: Executors | Error;
  /** The part of the address after the page's name, and its query. */
  subject: string; query: URLSearchParams;
}

/** Fetches what it needs, and returns a function that draws it. */
type Page = (context: Context) => Promise<() => Child>;
