// Package search is an inverted index of verdicts and deposits, stored in PostgreSQL.
//
// A verdict can be searched by dozens of values: several ids and names for each of its receipts.
// A B-tree entry for each would make every commit much more expensive. This package instead works
// like a log-structured merge tree: a commit appends one row, and sorting happens later, in bulk.
//
// # Terms
//
// Each verdict or deposit becomes a [Document]: its id, its [Kind] and its terms. A [Term] is a
// hash of one value of one [Field], such as "the deployer is acme". A [Query] asks for the
// documents that have all of a list of terms. Ids are UUIDv7, so the order of ids is the order in
// time, and a time range is a range of ids.
//
// # Writing
//
//  1. [Enqueue] inserts all the documents of a transaction as one row of search_queue, in the
//     transaction that stores the verdicts.
//  2. When the queue is long enough, [Indexer.Flush] replaces its oldest rows with a segment, and
//     adds them to the per-minute totals in search_counts.
//  3. [Indexer.Merge] replaces several segments of one level with one segment of the next level,
//     so that a query has few segments to look in.
//  4. [DropBefore] deletes whole segments once retention has passed them.
//
// Each step is one transaction, so a document is never lost or indexed twice.
//
// # Rebuilding
//
// [Indexer.Rebuild] marks every segment as outdated, and then walks the ledger from its newest row.
// Each step writes a new segment for a range of ids, and in the same transaction makes the outdated
// segments stop counting for that range. A search therefore finds each document once, throughout.
// [Check] compares the index with the ledger.
//
// # Segments
//
// A segment is an immutable index of some documents, which it numbers in order of id. It has one
// row in search_segments, and its data is split into pages, which are rows of search_pages. Pages
// of terms map each term to its postings, the sorted numbers of the documents that have it. Pages
// of hits map a number back to the document's id. segment.go defines the formats.
//
// # Reading
//
// [Read] opens a [View] of the queue and the segments in one snapshot, so a search finds everything
// that has committed, however far behind the indexer is. [View.Find] scans the queue, intersects
// the terms' postings in each segment, and merges the results by id. It yields only a [Hit] for
// each match, and the caller reads the rows from the ledger.
package search
