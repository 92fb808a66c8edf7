// The answers of the API, as far as the page reads them.

interface Fault {
  message: string;
  hint?: string | null;
}

interface TableName {
  schema: string;
  table: string;
}

type CountName = "read" | "inserted" | "updated" | "deleted" | "rejected" | "unchanged";

interface Outcome extends TableName, Record<CountName, number> {
  status: string;
  error: string | null;
  hint: string | null;
}

interface Progress {
  table: string;
  phase: string;
  rows: number;
  fraction: number | null;
}

interface JobEvent extends TableName {
  at: string;
  kind: string;
  column: string | null;
  message: string;
}

interface Job {
  job_id: string;
  sync: string;
  destination: string;
  status: string;
  started_at: string;
  finished_at: string | null;
  trigger: string | null;
  scope: string | null;
  progress: Progress | null;
  cancellable: boolean;
  tables: Outcome[];
  errors: Fault[];
}

interface JobInFull extends Job {
  events: JobEvent[];
  rejected_records: (TableName & { place: string; reason: string; content: string | null })[];
  complete: boolean;
}

interface Sync {
  name: string;
  destination: string;
  schedule: string | null;
  follow: boolean;
  state: string;
  fresh_at: string | null;
  history_read: boolean;
  stale: boolean;
  next_run_at: string | null;
  errors: Fault[];
  progress: Progress | null;
  log: { lag_bytes: number | null } | null;
  last_job: Job | null;
}

interface SyncInFull extends Sync {
  tables: Root[];
  points: Point[];
}

interface Root extends TableName {
  source_table: string;
  mode: string;
  loaded_at: string;
  layouts: Layout[];
  changes: JobEvent[];
}

interface Layout {
  table: string;
  parent: string | null;
  primary_key: string[];
  columns: Column[];
}

interface Column {
  name: string;
  type: string;
  field: string | null;
  system: boolean;
  references: { table: string; column: string } | null;
}

interface Point {
  at: string;
  rows: number;
  latency_seconds: number;
}

interface Overview {
  now: string;
  config_error: Fault | null;
  syncs: Sync[];
}

type Content = Node | string | false | null | undefined | Content[];
type Attributes = Record<string, string | number | null | undefined>;
