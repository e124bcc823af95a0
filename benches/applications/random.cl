// Hashes a buffer's number and an index to 24 bits, which a float holds exactly.
float random_at(ulong buffer, ulong i) {
    ulong bits = (buffer << 32) + i + 1;
    for (int turn = 0; turn < 3; turn++) { bits *= 0x9e3779b97f4a7c15UL; bits ^= bits >> 29; }
    return (float)(bits >> 40) / 16777216.0f;
}
