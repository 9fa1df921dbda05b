//! One value for each of a buffer's latest rows, by the row's number.

pub(super) struct Ring<T> {
    /// Those before `head` have left. They are dropped once they are half of all.
    items: Vec<T>,
    head: usize,
    /// The number of the first item.
    base: u64,
}

impl<T> Ring<T> {
    /// An empty one, whose first row will have this number.
    pub fn starting_at(number: u64) -> Self {
        Self { items: Vec::new(), head: 0, base: number }
    }

    #[inline]
    pub fn first(&self) -> u64 {
        self.base + self.head as u64
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.base + self.items.len() as u64
    }

    /// The values from this row on.
    #[inline]
    pub fn from(&self, number: u64) -> &[T] {
        &self.items[(number - self.base) as usize..]
    }

    #[inline]
    pub fn all(&self) -> &[T] {
        &self.items[self.head..]
    }

    pub fn all_mut(&mut self) -> &mut [T] {
        &mut self.items[self.head..]
    }

    /// What new rows are appended to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<T> {
        &mut self.items
    }

    #[inline]
    pub fn forget_before(&mut self, number: u64) {
        self.head = self.head.max((number - self.base) as usize);
        if 2 * self.head >= self.items.len() {
            let held = self.items.len();
            self.items.drain(..self.head);
            (self.base, self.head) = (self.base + self.head as u64, 0);
            if self.items.capacity() > 4 * held + 64 || self.items.is_empty() {
                self.items.shrink_to(2 * self.items.len() + 16);
            }
        }
    }

    pub fn prepend(&mut self, earlier: impl ExactSizeIterator<Item = T>) {
        self.base = self.first() - earlier.len() as u64;
        self.items.splice(..std::mem::take(&mut self.head), earlier);
    }
}

impl<T: Clone + PartialEq> Ring<T> {
    /// Whether it and `latest` end alike, as far back as both reach.
    pub fn ends_like(&self, latest: &[T]) -> bool {
        self.all().iter().rev().zip(latest.iter().rev()).all(|(own, other)| own == other)
    }

    /// Makes it reach as far back as `latest`, which it ends like.
    pub fn reach_back(&mut self, latest: &[T]) {
        self.prepend(latest[..latest.len().saturating_sub(self.all().len())].iter().cloned());
    }
}
