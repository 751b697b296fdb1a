// Package translog keeps the transparency log: an RFC 6962 Merkle tree with a leaf
// for every verdict and every registry event. A checkpoint is the tree's size and
// root, signed with the log key.
//
// A transaction adds its leaves to a queue in the database, so they commit together
// with what they describe. Every replica runs a sequencer in short rounds. The one
// that gets the advisory lock moves the queued leaves into the tree, and signs a
// checkpoint once that has committed. No replica signs a tree unless it extends the
// last checkpoint that the replica saw.
//
// The log has a random name, which is part of its public key. A restored database
// grows differently from the one that was lost, so a restore gives the log a new name.
package translog
