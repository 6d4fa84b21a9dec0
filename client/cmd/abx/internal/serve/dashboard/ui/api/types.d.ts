// The parts of the API's replies that the dashboard reads. Times are RFC 3339 text.

export interface Team {
  name: string;
  maxSandboxes: number;
}

export interface Sandbox {
  sandboxID: string;
  alias: string;
  state: string;
  startedAt: string;
  endAt: string;
  cpuCount: number;
  memoryMB: number;
  metadata?: Record<string, string>;
  lifecycle?: { onTimeout: "kill" | "pause"; autoResume: boolean };
  volumeMounts?: { name: string; path: string }[];
  /** Absent from a listing. */
  envdAccessToken?: string;
}

export interface NewSandbox {
  templateID: string;
  timeout: number;
  metadata: Record<string, string>;
  allow_internet_access: boolean;
  autoPause: boolean;
  autoResume: { enabled: boolean };
}

export interface Metric {
  timestampUnix: number;
  cpuCount: number;
  cpuUsedPct: number;
  memUsed: number;
  memTotal: number;
}

export interface LogEntry {
  timestamp: string;
  level: string;
  message: string;
  fields?: { kind?: string; exit_code?: string; duration_ms?: string };
}

export interface LifecycleEvent {
  id: string;
  type: string;
  timestamp: string;
  sandboxId: string;
  eventData: { sandbox_metadata?: Record<string, string>; kill_reason?: string; set_timeout?: string };
}

export interface Template {
  templateID: string;
  aliases: string[];
  public: boolean;
  updatedAt: string;
  spawnCount: number;
  buildCount: number;
  buildStatus: string;
}

export interface Build {
  buildID: string;
  status: string;
  createdAt: string;
  finishedAt?: string;
}

export interface BuildProgress {
  status: string;
  reason?: { message: string; step?: string };
  logEntries: LogEntry[] | null;
}

export interface Key {
  id: string;
  name: string;
  mask: { prefix: string; maskedValueSuffix: string };
  createdAt: string;
  lastUsed: string | null;
  current: boolean;
}

export interface FileEntry {
  name: string;
  path: string;
  type?: string;
  /** A 64-bit number, as text. Absent for 0. */
  size?: string;
  permissions?: string;
  owner?: string;
  modifiedTime?: string;
  linkText?: string;
  /** Present if the name is not UTF-8. */
  rawName?: string;
}

export interface Process {
  commandId: string;
  tag?: string;
  endOffset?: string;
}

export interface ProcessEvent {
  start?: { commandId: string };
  data?: { pty?: string; offset?: string };
  end?: { exitCode?: number };
}

export interface Failure {
  message?: string;
  suggestion?: string;
}
