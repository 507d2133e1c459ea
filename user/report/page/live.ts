// Keeps a page that the profiler serves up to date.
import { byId, fill } from "./dom";
import type { PageData } from "./types";

const PERIOD_MS = 2000;
const TIMEOUT_MS = 30000;

export function followJob(onData: (data: PageData) => void): void {
  const pause = byId("pause");
  let isPaused = false;
  pause.hidden = false;
  pause.onclick = () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Follow the job" : "Pause";
  };
  const poll = async (): Promise<void> => {
    try {
      if (isPaused || document.hidden) return;
      // The query has the token.
      const response = await fetch(`page-data${location.search}`, {
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      if (!response.ok) throw new Error(response.statusText);
      const data = (await response.json()) as PageData;
      if (pause.textContent === "Pause") onData(data);
      fill("connection");
    } catch {
      fill(
        "connection",
        "The profiler does not answer, so this page is out of date. It has probably stopped.",
      );
    } finally {
      setTimeout(() => void poll(), PERIOD_MS);
    }
  };
  setTimeout(() => void poll(), PERIOD_MS);
}
