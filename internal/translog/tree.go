package translog

import "golang.org/x/mod/sumdb/tlog"

// A Frontier holds the newest hash of each level of a tree, which is enough to add leaves and to
// compute the root. The zero value is the empty tree.
type Frontier struct {
	size   int64
	levels [64]tlog.Hash
}

// Size is the number of leaves.
func (f *Frontier) Size() int64 { return f.size }

// Append adds a leaf, and appends the hashes that it completes to stored.
func (f *Frontier) Append(stored []byte, leaf Leaf) []byte {
	hashes, _ := tlog.StoredHashes(f.size, leaf, tlog.HashReaderFunc(f.read)) // read cannot fail
	f.size++
	for level, hash := range hashes {
		f.levels[level] = hash
		stored = append(stored, hash[:]...)
	}
	return stored
}

// Head returns the tree's size and root.
func (f *Frontier) Head() tlog.Tree {
	root, _ := tlog.TreeHash(f.size, tlog.HashReaderFunc(f.read))
	return tlog.Tree{N: f.size, Hash: root}
}

func (f *Frontier) read(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, _ := tlog.SplitStoredHashIndex(index)
		hashes[i] = f.levels[level]
	}
	return hashes, nil
}

// loadFrontier reads the frontier of a stored tree. It computes the root and keeps the hashes that
// this asks for, which are exactly the frontier.
func loadFrontier(size int64, stored tlog.HashReader) (Frontier, error) {
	f := Frontier{size: size}
	_, err := tlog.TreeHash(size, tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		hashes, err := stored.ReadHashes(indexes)
		for i, hash := range hashes {
			level, _ := tlog.SplitStoredHashIndex(indexes[i])
			f.levels[level] = hash
		}
		return hashes, err
	}))
	return f, err
}
