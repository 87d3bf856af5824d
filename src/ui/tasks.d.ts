// What the daemon answers about tasks, failures and schedules, as far as the dashboard reads it.

interface Attempt {
  number: number; outcome: string; thread?: string; plugin?: string; node?: string;
  startedAt?: string; finishedAt?: string; error?: string; exitCode?: number; cpuMs?: number; peakMemoryBytes?: number;
}

interface Step {
  name: string; finishedAt: string; kind?: "step" | "sleep" | "signal" | "map"; batch?: string; timedOut?: boolean;
}

interface Task {
  id: string; type: string; executor: string; state: string; priority: number; attempts: Attempt[];
  submittedAt: string; dueAt?: string; finishedAt?: string; expiresAt?: string; timeoutMs?: number;
  reason?: string; error?: string; progress?: number; owner?: string; key?: string; group?: string; unique?: string;
  then?: string; onFailure?: string; batch?: string; parent?: string; after?: string[]; runIf?: string;
  context?: Record<string, string>; schedule?: string; scheduledFor?: string; steps?: Step[]; awaitsSignal?: string;
  preview?: string; previewTruncated?: boolean; holdsKey?: boolean;
}

interface Batch { id: string; total: number; done: boolean; states: Record<string, number> }

type Filter = Record<string, string>;
interface Total { count: number; partial?: boolean }
interface Failure { type: string; error: string; cause: string; count: number; lastAt: string; example: string }

interface Run {
  id: string; state: string; scheduledFor?: string; finishedAt?: string; durationMs?: number;
  reason?: string; error?: string;
}

interface Schedule {
  name: string; type: string; source: string; paused: boolean; skipped: number; missed: string; runs: Run[];
  cron?: string; zone?: string; fixedRateMs?: number; fixedDelayMs?: number; problem?: string; owner?: string;
  executor?: string; priority?: number; timeoutMs?: number; key?: string; group?: string;
  nextAt: string | null; lastSuccessAt: string | null; lastFailureAt: string | null; last: Run | null;
}
