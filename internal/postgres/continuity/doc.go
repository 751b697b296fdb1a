// Package continuity stops verdicts on a database that has lost commits.
//
// A database can go back in time: someone restores a backup, or a standby that
// was behind is promoted. It has then forgotten accepts and revocations, and would
// accept a replay or a revoked key. Nothing inside the database shows this, so each
// replica remembers outside it which commits were confirmed.
//
// # Commit markers
//
// A transaction that must not be lost calls [Check.Mark], which inserts a commit
// marker into the table commit_marks. A marker is a writer id and a sequence
// number (the columns lane and step). Once PostgreSQL has confirmed the commit,
// the replica remembers the marker. Every transaction that runs through
// [Guard.Transact] looks for the remembered markers in its first round trip. If
// one is missing, commits were lost.
//
// Few markers need to be remembered. A transaction that found some markers and
// then committed stands in for them, because a database that holds its marker
// also holds theirs. Transactions that overlap prove nothing about each other, so
// each has a writer id of its own. A commit whose outcome is unknown is not
// remembered: nobody was given its answer, so a failover may lose it.
//
// The markers are kept in memory, and [Guard.Save] copies them to the data
// directory. An embedded database lives in that same directory, and would be
// rolled back along with the copy. For that case a second copy, the high-water
// mark, is written to the user's state directory after every commit.
//
// # After a loss
//
// The replica that misses a marker records the loss in the table commit_losses,
// under the log's public key. Every replica reads that table in the same first
// round trip, so all of them return a [Stop] in place of verdicts. The operator
// then brings back the newer data, or runs `verifierd restored`, which gives the
// log a new name and so a key under which no loss is recorded.
//
// The same query notices a database that was loaded from a dump, one from before
// the last restore, and a server whose settings would lose commits in a power cut.
package continuity
