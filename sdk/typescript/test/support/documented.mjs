import { readFileSync } from "node:fs";

const page = readFileSync(new URL("../../../../docs/guards.md", import.meta.url), "utf8");

/** The SQL that the guards' page gives to writers in any language. */
export const [POSTGRES_INSTALL, POSTGRES_BEGIN, SQLITE_BEGIN] = [
  ...page.matchAll(/```sql\n(.*?)```/gs),
].map(([, sql]) =>
  sql
    .replace(/--.*/g, "")
    .split(";")
    .map((statement) => statement.trim())
    .filter(Boolean),
);
