

#line 1 "<__cuda_core>"
// This follows the source. `__ask` is never defined, so it adds nothing to the image, but the
// symbol of each of its instances spells out the types of one kernel or global. The names are
// reserved ones, so that no macro of the source replaces them.
namespace __cuda_core {
template <class...> struct __row;
template <unsigned long...> struct __numbers;
struct __next;

template <class __T, class = void> struct __size { enum : unsigned long { __bytes = 0 }; };
template <class __T> struct __size<__T, decltype(void(sizeof(__T)))> {
    enum : unsigned long { __bytes = sizeof(__T) }; // A constant would end up in the image.
};

// __Data is __Whole, or what that points to. __Element loses its array bounds one by one.
template <class __Whole, int __is_pointer = 0, class __Data = __Whole, class __Element = __Data>
struct __describe {
    typedef __row<__Whole, __next, __Element, __next, __numbers<__is_pointer, __is_enum(__Element),
        __size<__Data>::__bytes, __size<__Element>::__bytes> > __type;
};
template <class __W, int __p, class __D, class __E, unsigned long __n>
struct __describe<__W, __p, __D, __E[__n]> : __describe<__W, __p, __D, __E> {};
template <class __W, int __p, class __D, class __E>
struct __describe<__W, __p, __D, __E[]> : __describe<__W, __p, __D, __E> {};

template <class __T> struct __parameter : __describe<__T> {};
template <class __T> struct __parameter<__T*> : __describe<__T*, 1, __T> {};
template <class __T> struct __parameter<__T&> : __describe<__T&, 1, __T> {};

template <class... __T>
__device__ __row<typename __parameter<__T>::__type...>* __of(void (*)(__T...), int);
template <class __T> __device__ typename __describe<__T>::__type* __of(__T*, ...);
template <class> __global__ void __ask();
}
