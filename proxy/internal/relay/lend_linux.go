package relay

// Get lends a buffer, as an httputil.BufferPool does.
func (b *Buffers) Get() []byte {
	if buffer, _ := b.pool.Get().(*[bufferSize]byte); buffer != nil {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

// Put takes back what Get lent.
func (b *Buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
