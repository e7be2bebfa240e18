// The audit log, for an operator.
import { connect, type DaemonOptions } from "./daemon.js";
import type { AuditEvent, ReadLogRequest } from "./generated/palier/v1/operator.js";

export interface LogOptions extends DaemonOptions, Partial<ReadLogRequest> {
  /** Aborting it ends the stream, which then throws the signal's reason. */
  signal?: AbortSignal;
}

/** The audit log's events, oldest first. To resume later, give the `id` of the last one as `afterId`. */
export async function* readLog(options: LogOptions = {}): AsyncGenerator<AuditEvent> {
  const { executable, server, signal, ...request } = options;
  const daemon = await connect({ executable, server });
  try {
    if (request.last === 0) {
      // "From now on" becomes a cursor, or a stream that is resumed would skip what happened meanwhile.
      for await (const { events } of daemon.receive("readLog", { last: 1 }, { signal })) {
        request.afterId = Math.max(request.afterId ?? 0, ...events.map(({ id }) => id));
      }
      request.last = undefined;
    }
    for await (const { events } of daemon.receive("readLog", request, { signal })) yield* events;
  } finally {
    daemon.close();
  }
}
